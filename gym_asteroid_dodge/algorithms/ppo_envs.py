"""The vector environments that `ppo.py` steps from traced code: native ones, or a manager's on the host."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import gymnasium as gym
import jax
import numpy as np
from jax.experimental import io_callback

from gym_asteroid_dodge.core.batch import GameBatch
from gym_asteroid_dodge.core.metering import pause_step_count
from gym_asteroid_dodge.core.rng import make_consecutive_seeds
from gym_asteroid_dodge.jax import make


class TracedEnvs(NamedTuple):
    """Environments with same-step autoreset, and their first observations and states."""

    # (states, actions) -> (observations, states, rewards, terminated, truncated, final_observations)
    step: Callable[..., tuple[Any, ...]]
    observations: Any
    states: Any
    action_count: int
    time_limit: int  # a lower bound on the length of a truncated episode


def make_native_envs(env_id: str, env_kwargs: dict[str, Any], num_envs: int, first_seed: int) -> TracedEnvs:
    env, params = make(env_id, **env_kwargs)

    def step(state: Any, action: jax.Array) -> tuple[Any, ...]:
        *outputs, info = env.step(None, state, action)
        return *outputs, info["final_observation"]

    with jax.enable_x64():  # a training seed has more than 32 bits
        observations, states = jax.jit(jax.vmap(env.reset_to_seed))(make_consecutive_seeds(first_seed, num_envs))
    return TracedEnvs(jax.vmap(step), observations, states, env.num_actions, params.max_steps_in_episode)


class ManagerEnvs:
    """A manager's vector environment, whose options run on the host. `env_steps` counts their steps."""

    def __init__(self, env_id: str, env_kwargs: dict[str, Any], num_envs: int, first_seed: int) -> None:
        self._envs = cast(GameBatch, gym.make_vec(env_id, num_envs, autoreset_mode="SameStep", **env_kwargs))
        self.env_steps = 0
        observations, _ = self._envs.reset(seed=first_seed)
        rewards, flags = np.zeros(num_envs, np.float32), np.zeros(num_envs, bool)

        def step(states: None, actions: jax.Array) -> tuple[Any, ...]:
            shapes = observations, rewards, flags, flags, observations
            next_observations, *outputs = io_callback(self._step_on_host, shapes, actions, ordered=True)
            return next_observations, states, *outputs

        self.traced = TracedEnvs(step, observations, None, self._envs.task.action_count, time_limit=1)

    def _step_on_host(self, actions: jax.Array) -> tuple[np.ndarray, ...]:
        with pause_step_count():  # the checkpoints report them
            observations, rewards, terminated, truncated, info = self._envs.step(np.asarray(actions))
        final_observations, step_counts = observations.copy(), info["steps"]
        for index in (terminated | truncated).nonzero()[0]:
            final_observations[index], step_counts[index] = info["final_obs"][index], info["final_info"]["steps"][index]
        self.env_steps += int(step_counts.sum())
        return observations, rewards.astype(np.float32), terminated, truncated, final_observations
