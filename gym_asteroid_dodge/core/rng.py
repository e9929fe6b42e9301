"""A counter-based random number generator, and the seed ranges for testing, validation and training."""

import hashlib
from enum import IntEnum
from typing import Any

import numpy as np

from gym_asteroid_dodge.core.checks import check_int
from gym_asteroid_dodge.core.compiling import Record, inline

SEED_RANGE = 2**64
MAX_NUM_ENVS = 2**22
TEST_SEED_COUNT = 1_000_000
SELECTION_SEED = TEST_SEED_COUNT  # the first seed of the episodes that select the best of several finished runs
GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


class Stream(IntEnum):
    """The independent RNG streams of `draw`. An environment's dynamics use `GAME`.

    Examples:
        >>> from gym_asteroid_dodge.core import Stream
        >>> [stream.name for stream in Stream]
        ['GAME', 'SUBGOAL', 'AGENT', 'LEARNER']
    """

    GAME = 0
    SUBGOAL = 1
    AGENT = 2
    LEARNER = 3


@inline
def mix_bits(bits: Any) -> Any:
    """Apply the SplitMix64 output function (Steele, Lea and Flood, 2014)."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def get_random_bits(seed: Any, position: int) -> Any:
    """Return the 64 random bits at `position` in the sequence of the uint64 `seed`."""
    return mix_bits(mix_bits(seed + GOLDEN_GAMMA) + GOLDEN_GAMMA * np.uint64(position))


@inline
def draw(game: Record, stream: Stream, counter: int) -> Any:
    """Return 64 random bits, which depend only on the environment's seed, its episode index, `stream` and `counter`.

    Args:
        game: The environment's state.
        stream: The RNG stream.
        counter: The index in that stream, such as `game.steps`.

    Examples:
        >>> from gym_asteroid_dodge.core import Stream, below, draw, inline
        >>> @inline
        ... def reset_state(state):
        ...     state.coin = below(draw(state, Stream.GAME, 0), 10)
    """
    return get_random_bits(game.seed, (game.episode << 34) + (counter << 2) + stream.value)


@inline
def below(bits: Any, count: int, part: int = 0) -> Any:
    """Convert random bits to a uniform integer from 0 to `count - 1`, like `randint`.

    Args:
        bits: The result of `draw`.
        count: The number of outcomes, which should be far below 2 ** 21.
        part: Which 21 bits to use: 0, 1 or 2. One `draw` gives three independent integers.

    Examples:
        >>> import numpy as np
        >>> from gym_asteroid_dodge.core import below
        >>> int(below(np.uint64(2**64 - 1), 6))
        5
    """
    return ((np.int64(bits >> np.uint64(21 * part)) & 0x1FFFFF) * count) >> 21


@inline
def fraction(bits: Any) -> Any:
    """Convert random bits to a uniform float in [0, 1), like `uniform`.

    Args:
        bits: The result of `draw`.

    Examples:
        >>> import numpy as np
        >>> from gym_asteroid_dodge.core import fraction
        >>> float(fraction(np.uint64(2**63)))
        0.5
    """
    return np.int64(bits >> np.uint64(11)) / 2.0**53


def fold_seed(seed: Any) -> int:
    """Reduce a non-negative integer to 64 bits. Larger values are hashed, so that 2**64 differs from 0."""
    seed = check_int("seed", seed, 0)
    if seed < SEED_RANGE:
        return seed
    return int.from_bytes(hashlib.sha256(hex(seed).encode()).digest()[:8], "little")


def make_consecutive_seeds(first_seed: Any, count: int) -> np.ndarray:
    """Return `count` consecutive seeds from `first_seed` on, each reduced by `fold_seed`."""
    first_seed = check_int("seed", first_seed, 0)
    if first_seed + count < SEED_RANGE:
        return np.uint64(first_seed) + np.arange(count, dtype=np.uint64)
    return np.array([fold_seed(first_seed + index) for index in range(count)], np.uint64)


def get_training_seed(env_id: str, seed: int) -> int:
    """Return the first of `MAX_NUM_ENVS` environment seeds reserved for training on `env_id` with `seed`."""
    block = int.from_bytes(hashlib.sha256(f"{env_id} {seed}".encode()).digest()[:5], "little")
    return (block + 1) * 2 * MAX_NUM_ENVS


def get_validation_seed(env_id: str, seed: int) -> int:
    """Return the first of the run's validation seeds, which follow its training seeds."""
    return get_training_seed(env_id, seed) + MAX_NUM_ENVS
