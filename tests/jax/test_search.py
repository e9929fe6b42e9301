"""The methods for hierarchies and search: `set_subgoal`, `observe` and `reseed`."""

import gymnasium as gym
import numpy as np
import pytest

pytest.importorskip("jax")
import jax
import jax.numpy as jnp

from gym_asteroid_dodge.jax import make
from tests.jax.helpers import KEY, assert_same_bits

WORKER_ID = "AsteroidDodgeCompactWorker-v0"


@pytest.mark.parametrize(("env_id", "steps"), [(WORKER_ID, None), (WORKER_ID, 3), ("AsteroidDodgeGoal-v0", None)])
def test_set_subgoal_and_observe_match_vector_env(env_id, steps):
    env, params = make(env_id)
    envs = gym.make_vec(env_id, 4, autoreset_mode="SameStep")
    envs.reset(seed=0)
    _, states = jax.vmap(env.reset_to_seed)(jnp.arange(4))
    set_subgoal, observe = jax.jit(jax.vmap(env.set_subgoal, (0, 0, None))), jax.vmap(env.observe, (0, None))
    step, rng = jax.jit(jax.vmap(env.step, (None, 0, 0, None))), np.random.default_rng(0)
    for t in range(100):
        if t % 20 == 5:
            lanes = rng.integers(12, size=4)
            observations, states = set_subgoal(states, lanes, steps)
            assert_same_bits(observations, envs.set_subgoal(lanes, steps))
            assert_same_bits(observe(states, "manager"), envs.observe("manager"))
        actions = rng.integers(3, size=4)
        observations, states, rewards, *_ = step(KEY, states, actions, params)
        expected_observations, expected_rewards, *_ = envs.step(actions)
        assert_same_bits((observations, rewards), (expected_observations, expected_rewards.astype(np.float32)))


def test_set_subgoal_clips_traced_values_and_rejects_concrete_ones():
    env, _ = make(WORKER_ID)
    _, state = env.reset(KEY)
    assert_same_bits(jax.jit(env.set_subgoal)(state, 99, -5), env.set_subgoal(state, jnp.int32(11), 1))
    for arguments, message in [((12,), "lane must be"), ((1.0,), "lane must be"), ((1, 0), "steps must be")]:
        with pytest.raises(ValueError, match=message):
            env.set_subgoal(state, *arguments)
    with pytest.raises(ValueError, match="lane must be one integer"):
        jax.jit(env.set_subgoal)(state, 1.0)
    for env_id, message in [("AsteroidDodgeGoal-v0", "steps must be None"), ("PaddleBreakout-v0", "with subgoals")]:
        with pytest.raises(ValueError, match=message):
            make(env_id)[0].set_subgoal(state, 1, 8)


def test_observe_takes_view_options():
    env, _ = make("AsteroidDodgeLanding-v0", landing_reach=2)
    _, state = env.reset(KEY)
    assert env.observe(state, landing_steps=3).shape == (1 + 3 * 5,)
    with pytest.raises(ValueError, match="view name"):
        env.observe(state, "landings")
    with pytest.raises(TypeError, match="landing_step"):
        env.observe(state, "landing", landing_step=3)
    with pytest.raises(TypeError, match="keyword arguments"):
        env.observe(state, "landing", 3)


def test_reseed_matches_set_state_with_a_seed():
    env, params = make("AsteroidDodge-v0")
    single_env = gym.make("AsteroidDodge-v0").unwrapped
    single_env.reset(seed=0)
    _, state = env.reset_to_seed(0)
    for _ in range(10):
        observation, state, *_ = env.step(KEY, state, 1, params)
        single_env.step(1)
    low, high = jax.random.bits(KEY, (2,), jnp.uint32).tolist()
    single_env.set_state(single_env.get_state(), seed=high << 32 | low)
    reseeded = env.reseed(state, KEY)
    assert_same_bits((env.observe(reseeded), reseeded.time), (observation, state.time))
    for _ in range(8):
        observation, state, *_ = env.step(KEY, state, 1, params)
        reseeded_observation, reseeded, *_ = env.step(KEY, reseeded, 1, params)
        assert_same_bits(reseeded_observation, single_env.step(1)[0])
    assert not np.array_equal(observation, reseeded_observation)
