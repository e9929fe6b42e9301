"""Paddle Breakout's dynamics and observations, compared with the reference implementation."""

import random

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gym_asteroid_dodge import evaluate
from gym_asteroid_dodge.breakout.views import FEATURE_SET_SIZES
from gym_asteroid_dodge.wrappers import FeatureObservation, GridObservation
from tests.breakout.reference import Breakout


def reset_with_reference(env, seed):
    """Reset `env`, and return a reference with its exact velocity, since bounces amplify rounding in the sine."""
    env.reset(seed=seed)
    reference, ball = Breakout(seed), env.unwrapped.get_state()["ball"]
    assert (ball["vx"], ball["vy"]) == pytest.approx((reference.vx, reference.vy), abs=1e-14)
    reference.vx, reference.vy = ball["vx"], ball["vy"]
    return reference


def get_intercept_action(reference):
    _, offset, vx = reference.predict_landing()
    offset += max(min(vx * 3, 25), -25)  # an off-center bounce reduces vx
    return 1 + (offset > 3.5) - (offset < -3.5)


@given(seed=st.integers(0, 2**64 - 1), noise=st.sampled_from([0.3, 0.6, 1.0]))
def test_transitions_and_observations_match_reference(seed, noise):
    env = gym.make("PaddleBreakout-v0")
    grid_wrapper, feature_wrapper = GridObservation(env), FeatureObservation(env, list(FEATURE_SET_SIZES))
    reference, rng = reset_with_reference(env, seed), random.Random(seed)
    for step in range(900):
        action = rng.randrange(3) if rng.random() < noise else get_intercept_action(reference)
        observation, reward, terminated, _, info = env.step(action)
        assert (reward, terminated) == reference.step(action)
        assert info == {"score": reference.score}
        assert (observation == np.float32(reference.observe_state())).all()
        if step % 19 == 0:
            expected_features = np.concatenate(list(reference.compute_features().values()))
            np.testing.assert_allclose(feature_wrapper.observe(), expected_features, atol=1e-6)
            np.testing.assert_allclose(grid_wrapper.observe(), reference.observe_grid(), atol=1e-6)
        if terminated:
            break


def test_cleared_episode_scores_1159():
    env = gym.make("PaddleBreakout-v0")
    reference, terminated, total_reward = reset_with_reference(env, 0), False, 0
    while not terminated:
        action = get_intercept_action(reference)
        _, reward, terminated, truncated, info = env.step(action)
        assert (reward, terminated, truncated) == (*reference.step(action), False)
        total_reward += reward
    assert total_reward == info["score"] == 1159


def test_ball_stays_in_bounds_and_never_passes_through_paddle():
    envs, rng = gym.make_vec("PaddleBreakout-v0", 500), np.random.default_rng(0)
    observations, _ = envs.reset(seed=0)
    states, max_speed = envs.engine.states, 0
    for _ in range(1500):
        offset = observations[:, 1] * 624 - observations[:, 0] * 560 - 32 + rng.normal(0, 30, 500)
        observations, *_ = envs.step(np.where(offset > 0, 2, 0))
        assert ((states["x"] >= 0) & (states["x"] <= 624) & (states["y"] >= 0) & (states["y"] <= 464)).all()
        over_paddle = (states["x"] + 16 > states["paddle"]) & (states["x"] < states["paddle"] + 80)
        assert (states["y"][over_paddle] <= 442).all()
        max_speed = max(max_speed, abs(states["vx"]).max())
    assert max_speed == 20


def test_action_repeat_sums_rewards_and_returns_last_observation():
    repeating_env, default_env = gym.make("PaddleBreakout-v0", action_repeat=4), gym.make("PaddleBreakout-v0")
    repeating_env.reset(seed=1), default_env.reset(seed=1)
    for action in [0, 2] * 15:
        results = [default_env.step(action) for _ in range(4)]
        observation, reward, *_ = repeating_env.step(action)
        assert (observation == results[-1][0]).all() and reward == sum(result[1] for result in results)


def test_random_policy_mean_score():
    assert evaluate("breakout-random", 2000).summary["score"] == pytest.approx(0.64, abs=0.15)
