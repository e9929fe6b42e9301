"""Every interface and trainer reports exactly the environment steps that it takes."""

import gymnasium as gym
import numpy as np
import pytest

from gym_asteroid_dodge import evaluate
from gym_asteroid_dodge.core import metering
from gym_asteroid_dodge.training import train
from gym_asteroid_dodge.wrappers import Manager
from tests.helpers import requires_train_extra

NO_ROCKS = {"spawn_interval": 10_000}


@pytest.fixture
def usage(monkeypatch):
    monkeypatch.setattr(metering, "_usage", None)  # restores it afterwards
    return metering.start_metering()


def make_checkpoint_override(metric):
    return {"callback": [{"gym_asteroid_dodge.training.BestCheckpoint": {"by": metric, "every": 500, "episodes": 2}}]}


def test_step_function_is_not_wrapped_without_metering():
    assert metering.count_steps(print, np.zeros(0), None) is print


@pytest.mark.parametrize(
    ("make_env", "expected", "uses_subgoals"),
    [
        (lambda: gym.make("AsteroidDodge-v0", **NO_ROCKS), 3, False),
        (lambda: gym.make("AsteroidDodgeRoute-v0", action_repeat=4, **NO_ROCKS), 12, False),
        (lambda: gym.make("AsteroidDodgeLandingWorker-v0", **NO_ROCKS), 3, True),
        (lambda: gym.make("AsteroidDodgeRouteManager-v0", interval=5, **NO_ROCKS), 15, True),
        (lambda: Manager(gym.make("AsteroidDodge-v0", **NO_ROCKS), interval=5), 15, True),
    ],
)
def test_single_env_counts_environment_steps(usage, make_env, expected, uses_subgoals):
    env = make_env()
    env.reset(seed=7)
    for _ in range(3):
        env.step(1)
    assert (usage.env_steps, usage.min_seed, usage.uses_subgoals) == (expected, 7, uses_subgoals)


@pytest.mark.parametrize(("autoreset_mode", "action_count"), [("NextStep", 4), ("SameStep", 6)])
def test_vector_env_counts_neither_resets_nor_invalid_actions(usage, autoreset_mode, action_count):
    envs = gym.make_vec("AsteroidDodgeRoute-v0", 2, autoreset_mode=autoreset_mode, max_episode_steps=2, **NO_ROCKS)
    envs.set_attr("action_repeat", [1, 3])
    envs.reset(seed=0)
    for _ in range(6):
        envs.step([1, 1])
    with pytest.raises(ValueError):
        envs.step([1, 9])
    assert usage.env_steps == action_count * (1 + 3)


def test_vector_manager_counts_its_workers_steps(usage):
    envs = gym.make_vec("AsteroidDodgeReachManager-v0", 8)
    envs.reset(seed=0)
    assert sum(envs.step([3] * 8)[-1]["steps"].sum() for _ in range(20)) == usage.env_steps > 0


@pytest.mark.parametrize("agent", ["flat", "random", lambda observation: 1])
def test_evaluate_counts_its_episodes_unless_paused(usage, agent):
    with metering.pause_step_count():
        evaluate(agent, 3)
    assert evaluate(agent, 3, seed=5).episodes["length"].sum() == usage.env_steps
    assert usage.min_seed == 5


@pytest.mark.parametrize("metric", ["last", "length"])
def test_compiled_training_counts_validation_only_if_it_selects(usage, metric, tmp_path):
    run = train("flat", tmp_path, fast=True, steps=1_000, hyperparams=make_checkpoint_override(metric))
    assert usage.env_steps == 1_000 + (metric != "last") * run.curve()["ep_lengths"].sum()
    assert usage.loaded_agents <= usage.saved_agents


@requires_train_extra
def test_rl_zoo_training_is_counted_across_its_subprocess(usage, tmp_path):
    train("flat", tmp_path, seed=1, steps=200, hyperparams=make_checkpoint_override("last"))
    assert 200 <= usage.env_steps <= 250  # includes the episode that verifies the conversion
    assert usage.min_seed > 1_000_000 and usage.loaded_agents <= usage.saved_agents
