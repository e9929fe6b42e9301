"""A count-based exploration bonus for vector environments."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from gym_asteroid_dodge.core.checks import check_number

BIN_COUNT = 32  # per observation value, for the default count


class CountBonus(VectorWrapper, RecordConstructorArgs):
    """A vector wrapper that adds `coefficient / sqrt(count)` to each reward, to encourage exploration.

    `count` is the number of steps that have led to the new observation's key, including the current step of every
    sub-environment. Counts persist across episodes. A step that only resets a sub-environment gets no bonus.

    Args:
        envs: Any Gymnasium vector environment.
        coefficient: The bonus for the first visit.
        key_fn: Maps a batch of observations to one key each: a number, a string or an array. By default, each value of
            a Box observation is counted separately in 32 bins, and `count` is that of the observation's rarest bin.

    Examples:
        >>> import gymnasium as gym
        >>> from gym_asteroid_dodge.wrappers import CountBonus
        >>> envs = gym.make_vec("AsteroidDodgeRoute-v0", 2)
        >>> envs = CountBonus(envs, 0.1, key_fn=lambda observations: observations[:, 0])  # the paddle's position
        >>> _ = envs.reset(seed=0)
        >>> envs.step([0, 2])[1]
        array([0.1, 0.1])
    """

    def __init__(self, envs: VectorEnv, coefficient: float, key_fn: Callable[[Any], Any] | None = None) -> None:
        if not isinstance(envs, VectorEnv):
            raise TypeError(f"envs must be a Gymnasium vector environment, got {type(envs).__name__}")
        RecordConstructorArgs.__init__(self, coefficient=coefficient, key_fn=key_fn)
        VectorWrapper.__init__(self, envs)
        self.coefficient = check_number("coefficient", coefficient, 0, 1e6)
        self.key_fn = key_fn
        self._key_counts: Counter[tuple[Any, ...]] = Counter()
        space = envs.single_observation_space
        if key_fn is None:
            if not isinstance(space, spaces.Box):
                raise TypeError(f"key_fn is required unless the observation space is a Box, got {space}")
            self._low, self._high = space.low.ravel().astype(float), space.high.ravel().astype(float)
            self._bin_counts = np.zeros(space.low.size * BIN_COUNT, np.int64)
        self._is_next_step = envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP) == AutoresetMode.NEXT_STEP
        self._awaits_reset = np.zeros(envs.num_envs, bool)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        reset_mask = (options or {}).get("reset_mask", slice(None))  # Gymnasium removes it from `options`
        result = self.env.reset(seed=seed, options=options)
        self._awaits_reset[reset_mask] = False
        return result

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        next_observations = self._insert_final_observations(observations, info) if "final_obs" in info else observations
        is_stepped, bonuses = ~self._awaits_reset, np.zeros(self.num_envs)
        if self.key_fn is None:
            counts = self._update_bin_counts(np.reshape(next_observations, (self.num_envs, -1))[is_stepped])
        else:
            counts = self._update_key_counts(np.asarray(self.key_fn(next_observations)), is_stepped)
        bonuses[is_stepped] = self.coefficient / np.sqrt(counts)
        self._awaits_reset = np.logical_or(terminated, truncated) & self._is_next_step
        return observations, rewards + bonuses, terminated, truncated, info

    def _insert_final_observations(self, observations: Any, info: dict[str, Any]) -> Any:
        """Return a copy of `observations` with the rows that same-step autoreset has replaced."""
        rows = zip(iterate(self.observation_space, observations), info["final_obs"], info["_final_obs"], strict=True)
        space = self.single_observation_space
        selected = [final if is_done else current for current, final, is_done in rows]
        output: Any = create_empty_array(space, self.num_envs)
        return concatenate(space, selected, output)

    def _update_key_counts(self, keys: np.ndarray, is_stepped: np.ndarray) -> np.ndarray:
        if keys.shape[:1] != (self.num_envs,):
            raise ValueError(f"key_fn must return num_envs={self.num_envs} keys, got shape {keys.shape}")
        hashable_keys = list(map(tuple, keys.reshape(self.num_envs, -1)[is_stepped].tolist()))
        self._key_counts.update(hashable_keys)
        return np.array([self._key_counts[key] for key in hashable_keys])

    def _update_bin_counts(self, values: np.ndarray) -> np.ndarray:
        ranges = self._high - self._low
        is_bounded = (ranges > 0) & (ranges < 1e30)  # some spaces use the largest float32 for infinity
        fractions = (values - np.where(is_bounded, self._low, 0)) / np.where(is_bounded, ranges, 1)
        if not is_bounded.all():
            fractions = np.where(is_bounded, fractions, np.arctan(values) / np.pi + 0.5)
        bins = np.clip(fractions * BIN_COUNT, 0, BIN_COUNT - 1).astype(np.int64) + BIN_COUNT * np.arange(len(ranges))
        np.add.at(self._bin_counts, bins, 1)
        return self._bin_counts[bins].min(axis=1)
