"""`set_subgoal`, the worker rewards and the goal-conditioned task."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gym_asteroid_dodge.wrappers import CompactObservation
from tests.dodge.reference import Dodge
from tests.dodge.test_rules import NO_ROCKS, SEEDS, assert_close
from tests.helpers import assert_tree_equal, collect_random_steps

REWARD_NAMES = {
    "AsteroidDodgeReachWorker-v0": "reach",
    "AsteroidDodgeCompactWorker-v0": "survival",
    "AsteroidDodge-v0": "base",
}


def test_subgoal_lasts_for_interval():
    single = gym.make("AsteroidDodgeCompactWorker-v0").unwrapped
    wrapped = CompactObservation(gym.make("AsteroidDodge-v0"))
    vector = gym.make_vec("AsteroidDodgeCompactWorker-v0", 2)
    for env in (single, wrapped, vector):
        env.reset(seed=0)
        env.step([1, 1] if env is vector else 1)
        with pytest.raises(ValueError, match="from 0 to 11"):
            env.set_subgoal(12)
    observation = single.set_subgoal(11)
    assert observation[1:4].tolist() == pytest.approx([28 / 29, 14 / 29, 1])
    assert_tree_equal([wrapped.set_subgoal(11), vector.set_subgoal([11, 0])[0]], [observation, observation])
    next_observations = np.array([single.step(1)[0] for _ in range(16)])
    assert (next_observations[:15, 1] == observation[1]).all()
    assert (next_observations[:, 3] * 16).tolist() == [*range(15, 0, -1), 16]


@given(SEEDS, st.sampled_from(list(REWARD_NAMES)))
def test_sub_environments_have_independent_subgoals(seed, env_id):
    envs, rng = gym.make_vec(env_id, 4, **NO_ROCKS), np.random.default_rng(seed)
    references = [Dodge((seed + i) % 2**64, **NO_ROCKS) for i in range(4)]
    envs.reset(seed=[reference.seed for reference in references])
    for reference in references:
        reference.reset()
    for _ in range(40):
        lanes, steps, where = rng.integers(12, size=4), rng.integers(1, 25, size=4), rng.random(4) < 0.1
        assert_tree_equal(envs.set_subgoal(np.where(where, lanes, -1), steps, where), envs.observe())
        for i in where.nonzero()[0]:
            references[i].set_subgoal(lanes[i], steps[i])
        assert_close(envs.observe("reach"), [reference.observe_reach() for reference in references])
        actions = rng.integers(3, size=4)
        rewards = [reference.step(action)[0] for reference, action in zip(references, actions, strict=True)]
        assert envs.step(actions)[1] == pytest.approx([by_name[REWARD_NAMES[env_id]] for by_name in rewards])


def test_invalid_subgoal_changes_no_state():
    envs = gym.make_vec("AsteroidDodgeCompactWorker-v0", 3)
    envs.reset(seed=0)
    states = envs.call("get_state")
    for arguments, message in [
        (([0, 1, 12],), "lanes must be an integer from 0 to 11, got 12 for environment 2"),
        (([0, 1],), "lanes"),
        ((1.5,), "lanes"),
        ((1, [4, 4, 0]), "steps must be an integer from 1"),
        ((1, 2**40), "steps"),
        ((1, 4, [0, 2, 1]), "where must be 3 booleans"),
    ]:
        with pytest.raises(ValueError, match=message):
            envs.set_subgoal(*arguments)
    assert envs.call("get_state") == states


@pytest.mark.parametrize("env_id", ["AsteroidDodgeGoal-v0", "AsteroidDodgeReachManager-v0"])
def test_set_subgoal_rejects_steps_without_random_subgoals(env_id):
    envs = gym.make_vec(env_id, 3)
    envs.reset(seed=0)
    with pytest.raises(ValueError, match="steps must be None"):
        envs.set_subgoal(1, steps=4)


@pytest.mark.parametrize("env_id", ["AsteroidDodgeCompactWorker-v0", "AsteroidDodgeGoal-v0", "AsteroidDodgeRoute-v0"])
def test_pending_subgoal_survives_autoreset_but_not_reset(env_id):
    steps = None if "Goal" in env_id else 100
    second_episode = gym.make_vec(env_id, 2)
    second_episode.reset(seed=0)
    second_episode.reset()
    without_subgoal = second_episode.observe("compact")
    second_episode.set_subgoal(11, steps, [True, False])
    with_subgoal = second_episode.observe("compact")
    assert not np.array_equal(without_subgoal, with_subgoal)

    envs = gym.make_vec(env_id, 2, max_episode_steps=3)
    for start_episode, expected in ((lambda: envs.step([1, 1]), with_subgoal), (envs.reset, without_subgoal)):
        envs.reset(seed=0)
        for _ in range(3):
            truncated = envs.step([0, 0])[3]
        assert truncated.all()
        envs.set_subgoal(11, steps, [True, False])
        envs.get_sub_env(0).set_state(envs.get_sub_env(0).get_state())
        start_episode()
        assert_tree_equal(envs.observe("compact"), expected)


@pytest.mark.parametrize("env_id", ["AsteroidDodgeFullWorker-v0", "AsteroidDodgeCompactWorker-v0"])
def test_subgoal_bonus_requires_region_and_no_collision(env_id):
    with_bonus, without_bonus = (gym.make(env_id, subgoal_bonus=bonus) for bonus in (0.04, 0))
    reference = Dodge(0)
    with_bonus.reset(seed=0)
    without_bonus.reset(seed=0)
    reference.reset()
    bonuses, collided = set(), False
    while not collided:
        rewards, collided = reference.step(1)
        bonus = round(with_bonus.step(1)[1] - without_bonus.step(1)[1], 9)
        assert bonus == pytest.approx(8 * (rewards["survival"] - rewards["base"]))  # the reference's bonus is 0.005
        bonuses.add(bonus)
    assert bonuses == {0, 0.04}


def test_reach_worker_rejects_subgoal_bonus():
    with pytest.raises(TypeError, match="subgoal_bonus"):
        gym.make("AsteroidDodgeReachWorker-v0", subgoal_bonus=0.04)


@pytest.mark.parametrize("paddle_width", [3, 20])
def test_compute_reward_reproduces_step_rewards(paddle_width):
    env = gym.make("AsteroidDodgeGoal-v0", paddle_width=paddle_width)
    env.reset(seed=0)
    steps = [result for result in collect_random_steps(env, 400) if len(result) == 5]
    achieved, desired = (np.array([step[0][key] for step in steps]) for key in ("achieved_goal", "desired_goal"))
    rewards = [step[1] for step in steps]
    assert env.unwrapped.compute_reward(achieved, desired, [{}] * len(steps)).tolist() == rewards
    env = gym.make("AsteroidDodgeGoal-v0", paddle_width=11)  # as if a curriculum had changed the width
    assert env.unwrapped.compute_reward(achieved, desired, None).tolist() == rewards
    assert env.unwrapped.compute_reward(achieved[0], desired[0], {}) == rewards[0]
    assert min(rewards) < -0.8 and max(rewards) == 0.1


def test_compute_terminated_and_compute_truncated_reproduce_step_flags():
    env = gym.make("AsteroidDodgeGoal-v0").unwrapped
    env.reset(seed=0)
    steps = [result for result in collect_random_steps(env, 400) if len(result) == 5]
    observations, _, terminated, truncated, infos = zip(*steps, strict=True)
    achieved, desired = (np.array([each[key] for each in observations]) for key in ("achieved_goal", "desired_goal"))
    assert any(terminated) and not all(terminated)
    for compute_flags, expected in [(env.compute_terminated, terminated), (env.compute_truncated, truncated)]:
        assert_tree_equal(compute_flags(achieved, desired, infos), np.array(expected))
        assert_tree_equal(list(map(compute_flags, achieved, desired, infos, strict=True)), expected)


def test_only_desired_goal_depends_on_target():
    env = gym.make("AsteroidDodgeGoal-v0").unwrapped
    env.reset(seed=0)
    collect_random_steps(env, 15)
    first, second = env.set_subgoal(0), env.set_subgoal(11)
    assert [key for key in first if (first[key] != second[key]).any()] == ["desired_goal"]
