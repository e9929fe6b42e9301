"""The paper's collision replay."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from gym_asteroid_dodge.core.checks import check_int


class CollisionReplayBuffer(ReplayBuffer):
    """The paper's replay buffer, which stores each collision several times so that a DQN samples it more often.

    For a manager, it stores the executed action. It has one row per transition, because SB3's row per step of all
    sub-environments could only be repeated as a whole.

    Args:
        buffer_size, observation_space, action_space, device, n_envs: As for SB3's `ReplayBuffer`.
        optimize_memory_usage: Must be False.
        copies: The number of times that a collision is stored.

    Examples:
        >>> from stable_baselines3 import DQN
        >>> from gym_asteroid_dodge.training import CollisionReplayBuffer, make_sb3_env
        >>> replay = {"replay_buffer_class": CollisionReplayBuffer, "replay_buffer_kwargs": {"copies": 5}}
        >>> model = DQN("MlpPolicy", make_sb3_env("AsteroidDodge-v0"), buffer_size=1_000, **replay)
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        device: Any = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        copies: int = 10,
    ) -> None:
        if optimize_memory_usage:
            raise ValueError("optimize_memory_usage must be False with collision replay, got True")
        super().__init__(buffer_size, observation_space, action_space, device, n_envs=1)
        self.copies = check_int("copies", copies, 1)

    def add(
        self,
        obs: np.ndarray,
        next_obs: np.ndarray,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        if "executed_action" in infos[0]:
            action = np.array([info["executed_action"] for info in infos])
        is_collision = np.array(done, bool)
        for env_index in is_collision.nonzero()[0]:
            is_collision[env_index] = not infos[env_index].get("TimeLimit.truncated", False)
        row_count = len(is_collision)
        # Slices are much faster than index arrays, and suffice if no row is repeated and the buffer does not wrap.
        env_indices: Any = slice(None)
        rows: Any = slice(self.pos, self.pos + row_count)
        if is_collision.any() or rows.stop > self.buffer_size:
            env_indices = np.arange(row_count).repeat(1 + (self.copies - 1) * is_collision)
            row_count = len(env_indices)
            rows = (self.pos + np.arange(row_count)) % self.buffer_size
        self.observations[rows, 0] = obs[env_indices]
        self.next_observations[rows, 0] = next_obs[env_indices]
        self.actions[rows, 0, 0] = action.reshape(-1)[env_indices]
        self.rewards[rows, 0] = reward[env_indices]
        self.dones[rows, 0] = is_collision[env_indices]
        self.full |= self.pos + row_count >= self.buffer_size
        self.pos = (self.pos + row_count) % self.buffer_size
