"""A table of action values, indexed by whole observations."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from gym_asteroid_dodge.core.compiling import ArraySpec, Kernel, inline
from gym_asteroid_dodge.core.rng import mix_bits
from gym_asteroid_dodge.nn.network import NonFiniteError


@inline
def hash_observation(observation: np.ndarray) -> Any:
    """Return a nonzero 64-bit hash. The probability of any hash collision among 10 million observations is 5e-6."""
    key = np.uint64(1)
    for i in range(len(observation)):
        key = mix_bits(key + np.uint64(np.float32(observation[i]).view(np.uint32)))
    return key | np.uint64(1 << 63)


@dataclass
class QTable:
    keys: np.ndarray  # sorted
    values: np.ndarray  # a row for each key
    input_shape: tuple[int, ...]
    stochastic = False

    def __post_init__(self) -> None:
        if self.values.ndim != 2 or self.keys.shape != self.values.shape[:1] or not self.values.size:
            raise ValueError(
                f"expected one row of values per key, got shapes {self.values.shape} and {self.keys.shape}"
            )
        if self.keys.dtype != np.uint64:
            raise ValueError(f"keys must have dtype uint64, got {self.keys.dtype}")
        if not np.isfinite(self.values).all():
            raise NonFiniteError("the table's values are not all finite")

    @property
    def actions(self) -> int:
        return self.values.shape[1]

    @property
    def arrays(self) -> list[np.ndarray]:
        return [self.keys, self.values]

    def act(self, observations: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """Return the greedy actions. The hash breaks ties, such as those of an unseen observation."""
        keys, values = self._look_up(observations)
        preference = 1 + ((keys % 2**32).astype(np.int64)[:, None] + np.arange(self.actions)) % self.actions
        return ((values == values.max(axis=1, keepdims=True)) * preference).argmax(axis=1)

    def compute_scores(self, observations: np.ndarray) -> np.ndarray:
        return self._look_up(observations)[1]

    def _look_up(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each observation's key and action values, which are 0 for an unseen observation."""
        keys = np.empty(len(observations), np.uint64)
        _compile_hash()(np.array(observations, np.float32, order="C").reshape(len(keys), -1), keys)
        rows = np.searchsorted(self.keys, keys) % len(self.keys)
        return keys, self.values[rows] * (self.keys[rows] == keys)[:, None]


@cache
def _compile_hash() -> Kernel:
    def hash_observations(observations: np.ndarray, keys: np.ndarray) -> None:
        for i in range(len(keys)):
            keys[i] = hash_observation(observations[i])

    return Kernel(hash_observations, ArraySpec(np.float32, 2), ArraySpec(np.uint64))
