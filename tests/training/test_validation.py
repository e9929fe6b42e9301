"""Validation seeds and checkpoint selection."""

from itertools import pairwise

from gym_asteroid_dodge import load_agent
from gym_asteroid_dodge.core.rng import SELECTION_SEED, get_training_seed, get_validation_seed
from gym_asteroid_dodge.training.recipes import TrainOverrides, get_trainable_agents, plan_runs
from gym_asteroid_dodge.training.validation import Validator


def test_training_validation_and_test_seeds_are_disjoint():
    env_ids = {plan.job.env_id for agent in get_trainable_agents() for plan in plan_runs(agent, 0, TrainOverrides())}
    first_seeds = sorted(
        get_first_seed(env_id, seed)
        for env_id in env_ids
        for seed in range(200)
        for get_first_seed in (get_training_seed, get_validation_seed)
    )
    assert min(upper - lower for lower, upper in pairwise([SELECTION_SEED, *first_seeds])) >= 2**22


def test_failure_metric_is_minimized():
    validator, stay = Validator("AsteroidDodge-v0", 0, "collision", 5), load_agent("stay")
    agents = [stay, load_agent("planner", look_ahead=1), stay, load_agent("planner"), stay]
    is_best = [validator.validate(agent, step, step, 0) for step, agent in enumerate(agents)]
    assert is_best == [True, True, False, True, False] and validator.best_step == 3
