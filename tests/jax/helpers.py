from functools import wraps

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

from gym_asteroid_dodge.jax import make
from gym_asteroid_dodge.registration import IDS

JAX_IDS = [env_id for env_id, entry in IDS.items() if entry.entry_points and not entry.worker]
KEY = jax.random.key(0)


def on_cpu(test):
    """Run `test` on the CPU, even if JAX has another device."""

    @wraps(test)
    def run_on_cpu(**arguments):
        with jax.default_device("cpu"):
            test(**arguments)

    return run_on_cpu


def run_rollout(env, params, actions):
    """Return the initial observations for seeds 0, 1, ..., and the outputs of each step except the state."""

    def step(states, actions):
        observations, states, *rest = jax.vmap(env.step, (None, 0, 0, None))(KEY, states, actions, params)
        return states, (observations, *rest)

    initial_observations, states = jax.vmap(env.reset_to_seed)(jnp.arange(actions.shape[1]))
    return initial_observations, jax.lax.scan(step, states, actions)[1]


def assert_same_bits(actual, expected):
    for actual_leaf, expected_leaf in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        actual_leaf, expected_leaf = np.asarray(actual_leaf), np.asarray(expected_leaf)
        assert (actual_leaf.dtype, actual_leaf.shape) == (expected_leaf.dtype, expected_leaf.shape)
        assert actual_leaf.tobytes() == expected_leaf.tobytes()


def assert_matches_vector_env(env_id, **settings):
    actions = np.random.default_rng(0).integers(3, size=(260, 5))
    env, params = make(env_id, **settings)
    initial_observations, steps = jax.device_get(jax.jit(run_rollout, static_argnums=0)(env, params, actions))
    envs = gym.make_vec(env_id, actions.shape[1], autoreset_mode="SameStep", **settings)
    assert_same_bits(initial_observations, envs.reset(seed=0)[0])
    for t, step_actions in enumerate(actions):
        *outputs, jax_info = select_row(steps, t)
        observations, rewards, terminated, truncated, info = envs.step(step_actions)
        assert_same_bits(outputs, [observations, rewards.astype(np.float32), terminated, truncated])
        for i, ended in enumerate(terminated | truncated):
            expected = info["final_obs"][i] if ended else select_row(observations, i)
            assert_same_bits(select_row(jax_info["final_observation"], i), expected)
            if "score" in info:
                assert jax_info["score"][i] == (info["final_info"] if ended else info)["score"][i]
    assert steps[2].any() and steps[3].any(), "the rollout must include a termination and a truncation"


def select_row(tree, index):
    return jax.tree.map(lambda array: array[index], tree)
