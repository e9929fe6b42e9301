"""The rock arrays, and the operations on them that the rules and the observation functions use.

Each field has 16 slots, which fill one int16 vector of `core/simd.py`, so an operation processes all slots at once and
without branches. Columns and drifts are fixed-point numbers.
"""

from typing import Any

import numpy as np

from gym_asteroid_dodge.core import simd
from gym_asteroid_dodge.core.compiling import Record, inline
from gym_asteroid_dodge.core.simd import IntVector, load_ints, store_ints, where

GRID_SIZE = 32  # the number of columns and of rows
LAST_CELL = GRID_SIZE - 1  # the index of the last column, and of the row in which rocks land
UNITS_PER_CELL = 16  # the fixed-point scale, which keeps the whole state integer and exact
RIGHT_WALL = LAST_CELL * UNITS_PER_CELL
NUM_SLOTS = simd.INT_VECTOR_SIZE
NO_ROCK_DISTANCE = RIGHT_WALL + 1  # the distance to the nearest rock if there is none

# A struct of arrays, with the oldest rock first. Empty slots are zero, so they never move, land or count as near the
# paddle.
ROCK_FIELDS = ("col", "row", "drift", "speed")
ROCKS_DTYPE = np.dtype([*((name, "i2", (NUM_SLOTS,)) for name in ROCK_FIELDS), ("count", "i2")], align=True)


@inline
def load_rocks(rocks: Record) -> tuple[IntVector, ...]:
    """Return a vector for each of `ROCK_FIELDS`."""
    return load_ints(rocks.col), load_ints(rocks.row), load_ints(rocks.drift), load_ints(rocks.speed)


@inline
def clear_rocks(rocks: Record) -> None:
    for field in (rocks.col, rocks.row, rocks.drift, rocks.speed):
        store_ints(field, 0)
    rocks.count = 0


@inline
def append_rock(rocks: Record, col: int, drift: int, speed: int) -> None:
    """Add a rock in row 0."""
    is_new = simd.get_indices() == rocks.count  # a scalar store would stall the next vector load
    store_ints(rocks.col, where(is_new, col, load_ints(rocks.col)))
    store_ints(rocks.drift, where(is_new, drift, load_ints(rocks.drift)))
    store_ints(rocks.speed, where(is_new, speed, load_ints(rocks.speed)))
    rocks.count += 1


@inline
def remove_rock(rocks: Record, slot: int) -> None:
    """Remove the rock in `slot`, and move each newer rock to the previous slot."""
    is_older = simd.get_indices() < slot
    for field in (rocks.col, rocks.row, rocks.drift, rocks.speed):
        values = load_ints(field)
        store_ints(field, where(is_older, values, simd.drop_first(values)))
    rocks.count -= 1


@inline
def move_rocks(rocks: Record) -> None:
    """Move every rock, reflecting it at the walls."""
    cols, rows, drifts, speeds = load_rocks(rocks)
    unreflected_cols = cols + drifts
    cols = min(abs(unreflected_cols), 2 * RIGHT_WALL - unreflected_cols)
    store_ints(rocks.col, cols)
    store_ints(rocks.drift, where(cols == unreflected_cols, drifts, -drifts))
    store_ints(rocks.row, rows + speeds)


@inline
def get_landed_mask(rocks: Record) -> int:
    """Return a bitmask of the rocks that have reached the last row."""
    return simd.to_bitmask(load_ints(rocks.row) >= LAST_CELL)


@inline
def measure_proximity(rocks: Record, min_row: int, col: int, radius: int) -> tuple[Any, Any]:
    """Return the minimum distance to `col` of the rocks with `row >= min_row`, and their number within `radius`."""
    distances = where(load_ints(rocks.row) >= min_row, abs(load_ints(rocks.col) - col), NO_ROCK_DISTANCE)
    return simd.find_min(distances), simd.count_set_bits(simd.to_bitmask(distances <= radius))


@inline
def get_approaching_mask(rocks: Record, steps: int, col: int, radius: int) -> int:
    """Return a bitmask of the rocks that land within `steps`, and can drift to within `radius` of `col` by then."""
    cols, rows, drifts, speeds = load_rocks(rocks)
    return simd.to_bitmask((rows + steps * speeds >= LAST_CELL) & (abs(cols - col) <= radius + steps * abs(drifts)))


def compute_priority(rocks: Record, slot: int, col: int) -> int:
    """Return the sort key of `get_top_priority_slots` for one slot."""
    return _compute_priority(rocks.col[slot] - col, rocks.row[slot], rocks.speed[slot])


@inline
def get_top_priority_slots(rocks: Record, col: int) -> tuple[Any, Any, Any]:
    """Return the slots of the three lowest rocks. Ties go to the nearest to `col`, and then to the oldest."""
    cols, rows, _, speeds = load_rocks(rocks)
    return simd.find_top_three(_compute_priority(cols - col, rows, speeds))


@inline
def _compute_priority(offset: Any, row: Any, speed: Any) -> Any:
    """Return a non-negative sort key, for scalars or vectors. Empty slots have the lowest keys."""
    return (row + (speed > 0)) * 512 + (511 - abs(offset))


@inline
def predict_landing(rocks: Record, slot: Any) -> tuple[Any, Any]:
    """Return the number of steps until the rock in `slot` lands, and its landing column."""
    steps = np.int64(np.uint32(LAST_CELL - 1 - rocks.row[slot]) // np.uint32(rocks.speed[slot])) + 1
    return steps, reflect_column(rocks.col[slot] + steps * rocks.drift[slot])


@inline
def reflect_column(col: Any) -> Any:
    """Return the column in which a straight path to `col` ends, after any number of reflections at the walls."""
    return RIGHT_WALL - abs(abs(col) % (2 * RIGHT_WALL) - RIGHT_WALL)
