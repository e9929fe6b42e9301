"""Helpers for comparing environments and their trajectories."""

import pickle

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from tests.helpers import collect_random_steps


def make_reset_env(env_id, seed=0, **env_kwargs):
    env = gym.make(env_id, **env_kwargs)
    env.reset(seed=seed)
    return env


def make_native_and_sync(env_id, autoreset_mode=AutoresetMode.NEXT_STEP, **env_kwargs):
    """Return a native vector environment and the equivalent `SyncVectorEnv`, with 4 sub-environments each."""
    native = gym.make_vec(env_id, 4, autoreset_mode=autoreset_mode, **env_kwargs)
    return native, gym.make_vec(env_id, 4, "sync", {"autoreset_mode": autoreset_mode}, **env_kwargs)


def collect_vector_steps(envs, step_count, seed=0):
    """Return the results of `step_count` steps with seeded random actions."""
    rng = np.random.default_rng(seed)
    return [envs.step(rng.integers(envs.single_action_space.n, size=envs.num_envs)) for _ in range(step_count)]


def serialize_rollout(env, seed=1, step_count=100):
    """Return the results of a reset and of random steps as bytes, which support `==`, `!=` and hashing."""
    return pickle.dumps([env.reset(seed=seed), *collect_random_steps(env, step_count)])


def clone_by_pickle(value):
    return pickle.loads(pickle.dumps(value))
