"""Compare the compiled environment with the reference implementation, on generated settings and actions."""

import random

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gym_asteroid_dodge import wrappers
from tests.dodge.reference import Dodge

SETTINGS = st.fixed_dictionaries(
    {},
    optional={
        "spawn_interval": st.integers(1, 9),
        "max_rocks": st.integers(1, 16),
        "speeds": st.lists(st.integers(1, 4) | st.integers(1, 31), min_size=1, max_size=4),
        "paddle_width": st.integers(1, 9) | st.integers(1, 31),
        "max_drift": (st.integers(0, 16) | st.integers(0, 31 * 16)).map(lambda sixteenths: sixteenths / 16),
        "reward": st.sampled_from(["shaped", "alive", "sparse"]),
    },
)
SEEDS = st.integers(0, 2**64 - 1)
NO_ROCKS = {"spawn_interval": 10_000}


def assert_close(actual, expected):
    """Assert equality to float32 precision. `np.testing.assert_allclose` costs more than a reference step."""
    expected = np.array(expected, float)
    assert actual.shape == expected.shape and abs(actual - expected).max() <= 1e-7, (actual, expected)


def assert_matches_reference(env, reference, observe, reward_name, steps=200):
    rng, observations = random.Random(reference.seed), []

    def check_observation(observation):
        assert_close(observation, observe(reference))
        observations.append(observation)

    reference.reset()
    check_observation(env.reset(seed=reference.seed)[0])
    preferred_action = rng.choice([0, 1, 2])  # a bias, so that the paddle reaches the walls
    for _ in range(steps):
        action = rng.choice([0, 1, 2, preferred_action])
        observation, reward, terminated, truncated, _ = env.step(action)
        rewards, collided = reference.step(action)
        check_observation(observation)
        assert abs(reward - rewards[reward_name]) <= 1e-12
        assert (terminated, truncated) == (collided, False)
        if collided:
            reference.reset()
            check_observation(env.reset()[0])
    assert np.min(observations, axis=0) in env.observation_space
    assert np.max(observations, axis=0) in env.observation_space


@pytest.mark.parametrize(
    ("env_id", "observe", "reward_name"),
    [
        ("AsteroidDodge-v0", Dodge.observe_flat, "base"),
        ("AsteroidDodgeNearby-v0", Dodge.observe_nearby, "base"),
        ("AsteroidDodgeReachWorker-v0", Dodge.observe_reach, "reach"),
        ("AsteroidDodgeFullWorker-v0", Dodge.observe_full, "survival"),
        ("AsteroidDodgeCompactWorker-v0", Dodge.observe_compact, "survival"),
    ],
)
@given(settings=SETTINGS, seed=SEEDS)
@example(settings={"spawn_interval": 1, "max_rocks": 16, "speeds": [1, 2, 3], "paddle_width": 1}, seed=0)
def test_env_matches_reference(env_id, observe, reward_name, settings, seed):
    if reward_name == "reach":  # this task rejects the `reward` setting
        settings.pop("reward", None)
    assert_matches_reference(gym.make(env_id, **settings), Dodge(seed, **settings), observe, reward_name)


@pytest.mark.parametrize("name", ["Reach", "Full", "Compact", "Manager"])
@given(settings=SETTINGS, seed=SEEDS, interval=st.integers(1, 20))
def test_subgoal_wrapper_changes_only_observation(name, settings, seed, interval):
    env = getattr(wrappers, f"{name}Observation")(gym.make("AsteroidDodge-v0", **settings), interval)
    observe = getattr(Dodge, f"observe_{name.lower()}")
    assert_matches_reference(env, Dodge(seed, interval=interval, **settings), observe, "base", steps=100)


@given(settings=SETTINGS, seed=SEEDS, horizon=st.integers(1, 31), reach=st.integers(1, 8), use_wrapper=st.booleans())
def test_landing_matches_reference(settings, seed, horizon, reach, use_wrapper):
    if use_wrapper:
        env = wrappers.LandingObservation(gym.make("AsteroidDodge-v0", **settings), horizon, reach)
    else:
        env = gym.make("AsteroidDodgeLanding-v0", landing_steps=horizon, landing_reach=reach, **settings)
    reference = Dodge(seed, **settings)
    assert_matches_reference(env, reference, lambda _: reference.observe_landing(horizon, reach), "base", steps=60)


@given(settings=SETTINGS, seed=SEEDS)
def test_landing_worker_matches_reference(settings, seed):
    env = gym.make("AsteroidDodgeLandingWorker-v0", **settings)
    reference = Dodge(seed, **{"reward": "sparse"} | settings)
    assert_matches_reference(env, reference, Dodge.observe_landing_worker, "landing_worker", steps=60)


def test_wide_id_has_paddle_width_7():
    assert_matches_reference(gym.make("AsteroidDodgeWide-v0"), Dodge(3, paddle_width=7), Dodge.observe_flat, "base")


def test_spawn_distribution_is_uniform():
    envs = gym.make_vec("AsteroidDodge-v0", 36_000)
    envs.reset(seed=0)
    for _ in range(4):
        observations = envs.step(np.ones(36_000, int))[0]
    _, counts = np.unique(observations[:, [1, 3, 4]], axis=0, return_counts=True)
    assert len(counts) == 32 * 9 * 2
    assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 700  # chi-squared, 575 degrees of freedom


def test_rocks_are_independent_of_actions_subgoals_and_earlier_episodes():
    def get_second_episode_rocks(env_id, action, first_episode_length):
        env = gym.make(env_id).unwrapped
        env.reset(seed=5)
        for _ in range(first_episode_length):
            env.step(action)
        env.reset()
        for _ in range(19):
            env.step(action)
        return env.get_state()["rocks"]

    rocks = get_second_episode_rocks("AsteroidDodge-v0", 0, 3)
    assert rocks and rocks == get_second_episode_rocks("AsteroidDodgeCompactWorker-v0", 2, 18)
