"""The dynamics and rewards of Asteroid Dodge, as compiled functions of one environment's state.

A *position* is the cell of the paddle's left edge. A *column* is a fixed-point number, with `UNITS_PER_CELL` per cell.
"""

from typing import Any

import numpy as np

from gym_asteroid_dodge.core.compiling import Record, inline
from gym_asteroid_dodge.core.kernels import compose_stages
from gym_asteroid_dodge.core.rng import Stream, below, draw
from gym_asteroid_dodge.core.simd import count_trailing_zeros
from gym_asteroid_dodge.dodge import rocks
from gym_asteroid_dodge.dodge.rocks import GRID_SIZE, NO_ROCK_DISTANCE, NUM_SLOTS, ROCKS_DTYPE, UNITS_PER_CELL

SHAPED, ALIVE, SPARSE = range(3)  # the values of `state.settings.reward`
COLLISION_REWARD = -1.0
ALIVE_REWARD = 0.01
CLEARANCE_REWARD, MAX_CLEARANCE = 0.02, 16 * UNITS_PER_CELL
PROXIMITY_PENALTY, MAX_PROXIMITY_PENALTY = 0.04, 0.15
DANGER_ROW = 25  # the first row in which rocks count for clearance and proximity
DANGER_MARGIN = 5 * UNITS_PER_CELL // 2  # how far the danger zone extends beyond each end of the paddle
NO_IMPACT = -1

# The two terms of the shaped reward, by the results of `measure_threat`. A lookup has a much lower latency than their
# float64 arithmetic.
_CLEARANCES = np.append(np.minimum(np.arange(NO_ROCK_DISTANCE), MAX_CLEARANCE) / MAX_CLEARANCE, 0)
_REWARD_BY_DISTANCE = ALIVE_REWARD + CLEARANCE_REWARD * _CLEARANCES
_PENALTY_BY_DANGER_COUNT = np.minimum(PROXIMITY_PENALTY * np.arange(NUM_SLOTS + 1), MAX_PROXIMITY_PENALTY)

STATE_FIELDS = [
    ("paddle", "i2"),  # the paddle's position
    ("previous_paddle", "i2"),
    ("impact", "i2"),  # the column of the rock that collided in the last step, or NO_IMPACT
    ("t", "i8"),  # environment steps since the reset
    ("rocks", ROCKS_DTYPE),
    ("spawn_countdown", "i2"),
]


@inline
def reset_env(state: Record) -> None:
    state.t = 0
    state.paddle = state.previous_paddle = get_max_position(state) // 2
    state.spawn_countdown = state.settings.spawn_interval
    state.impact = NO_IMPACT
    rocks.clear_rocks(state.rocks)


@inline
def move_objects(state: Record, action: int) -> tuple[bool, bool]:
    """Move the paddle and the rocks, and return whether `resolve_landings` and `spawn_rock` must run."""
    state.t += 1
    state.previous_paddle = state.paddle
    state.paddle = min(max(state.paddle + action - 1, 0), get_max_position(state))
    state.impact = NO_IMPACT
    state.spawn_countdown -= 1
    rocks.move_rocks(state.rocks)
    return rocks.get_landed_mask(state.rocks) != 0, state.spawn_countdown == 0


@inline
def resolve_landings(state: Record) -> None:
    """Remove the rocks that have reached the last row, and record a collision with the paddle."""
    while rocks.get_landed_mask(state.rocks):
        slot = count_trailing_zeros(rocks.get_landed_mask(state.rocks))
        col = state.rocks.col[np.uint64(slot)]
        rocks.remove_rock(state.rocks, slot)
        if abs(col - get_paddle_center(state)) <= get_collision_radius(state):
            state.impact = col


@inline
def spawn_rock(state: Record) -> None:
    """Restart the countdown, and add a random rock unless there are `max_rocks` already."""
    settings = state.settings
    state.spawn_countdown = settings.spawn_interval
    if state.rocks.count < settings.max_rocks:
        bits = draw(state, Stream.GAME, state.t)
        col = below(bits, GRID_SIZE, 0) * UNITS_PER_CELL
        speed = settings.speeds[below(bits, settings.speed_count, 1)]
        drift = below(bits, 2 * settings.max_drift + 1, 2) - settings.max_drift
        rocks.append_rock(state.rocks, col, drift, speed)


@compose_stages(move_objects, resolve_landings, spawn_rock)
def step_env(state: Record, action: int) -> tuple[float, bool]:
    """Run the three stages of a step, and return `(reward, terminated)`."""
    return compute_reward(state), has_collided(state)


@inline
def compute_reward(state: Record) -> float:
    """Return the reward for the step that led to `state`."""
    if has_collided(state):
        return COLLISION_REWARD
    if state.settings.reward != SHAPED:
        return ALIVE_REWARD if state.settings.reward == ALIVE else 0.0
    distance, danger_count = measure_threat(state)
    return _REWARD_BY_DISTANCE[distance] - _PENALTY_BY_DANGER_COUNT[danger_count]


@inline
def has_collided(state: Record) -> bool:
    return state.impact != NO_IMPACT


@inline
def get_max_position(state: Record) -> int:
    return GRID_SIZE - state.settings.paddle_width


@inline
def get_paddle_center(state: Record) -> int:
    """Return the column of the paddle's center."""
    return state.paddle * UNITS_PER_CELL + (state.settings.paddle_width - 1) * (UNITS_PER_CELL // 2)


@inline
def get_collision_radius(state: Record) -> int:
    return state.settings.paddle_width * (UNITS_PER_CELL // 2)


@inline
def measure_threat(state: Record) -> tuple[Any, Any]:
    """Return the paddle's distance to the nearest rock with `row >= DANGER_ROW`, and the danger zone's rock count."""
    danger_radius = get_collision_radius(state) + DANGER_MARGIN
    return rocks.measure_proximity(state.rocks, DANGER_ROW, get_paddle_center(state), danger_radius)


@inline
def predict_collision(state: Record, slot: Any) -> tuple[Any, Any, Any]:
    """Return the steps until the rock in `slot` lands, and the first and last positions that collide with it."""
    steps, col = rocks.predict_landing(state.rocks, slot)
    offset = col + UNITS_PER_CELL // 2  # from the left edge of the grid
    first = (offset + UNITS_PER_CELL - 1) // UNITS_PER_CELL - state.settings.paddle_width
    return steps, first, offset // UNITS_PER_CELL
