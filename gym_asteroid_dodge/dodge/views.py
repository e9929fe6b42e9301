"""The observation functions of Asteroid Dodge.

Each observation has a compiled `observe_*` function, a `make_*_view` function that pairs it with its space, and an
entry in `VIEWS`. That makes it available as `task=NAME` and `observe(NAME)`. Add its name to `WORKER_VIEWS` to allow it
as a `worker_observation`.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy import float32

from gym_asteroid_dodge.core import simd
from gym_asteroid_dodge.core.checks import check_int
from gym_asteroid_dodge.core.compiling import Record, inline
from gym_asteroid_dodge.core.simd import IntVector
from gym_asteroid_dodge.core.views import ObserveFn, View, unit_box
from gym_asteroid_dodge.dodge import rocks, rules, subgoals
from gym_asteroid_dodge.dodge.rocks import GRID_SIZE, LAST_CELL, NUM_SLOTS, RIGHT_WALL, UNITS_PER_CELL
from gym_asteroid_dodge.dodge.rules import get_max_position, get_paddle_center, predict_collision
from gym_asteroid_dodge.dodge.settings import MAX_INTERVAL
from gym_asteroid_dodge.dodge.subgoals import NUM_LANES, get_lane_position, get_paddle_lane, get_subgoal, is_in_region

FLAT_SIZE = 1 + 4 * NUM_SLOTS
_DRIFT_INDICES = range(3, FLAT_SIZE, 4)
DEFAULT_LANDING_STEPS, DEFAULT_LANDING_REACH = 8, 4
MAX_DANGER_COUNT = 4
MAX_TTI = 20  # the cap on the time to impact, in steps
MANAGER_MASK_OFFSET = 2 * NUM_LANES

IMAGE_SIZE = 36  # the minimum for SB3's CnnPolicy. The grid wraps around, and the 4 extra columns are its wall.
TOP_MARGIN = (IMAGE_SIZE - GRID_SIZE) // 2
ROCK_INTENSITY, TRAIL_INTENSITY, WALL_INTENSITY, PADDLE_INTENSITY = 255, 96, 64, 255
TRAIL_STEPS = 2

# Tables of quotients, because a lookup is faster than two conversions to float32 and a scalar division.
_RATIOS = np.arange(-LAST_CELL, GRID_SIZE, dtype=float32) / np.arange(1, GRID_SIZE, dtype=float32)[:, np.newaxis]
_COLUMN_RATIOS = np.arange(-RIGHT_WALL, RIGHT_WALL + 1, dtype=float32) / float32(RIGHT_WALL)


@inline
def _get_ratio(numerator: int, denominator: int) -> float32:
    """Return the float32 quotient, for `abs(numerator) < GRID_SIZE` and `0 < denominator < GRID_SIZE`."""
    return _RATIOS[np.uint64(denominator - 1), np.uint64(LAST_CELL + numerator)]


@inline
def _to_flag(condition: bool) -> float32:
    """Return `float32(condition)`, without the unpredictable branch to which LLVM may compile that cast."""
    return _get_ratio(condition, 1)


@inline
def normalize_position(state: Record, position: int) -> float32:
    """Return a position, or a difference of positions, as a fraction of the paddle's range."""
    return _get_ratio(position, get_max_position(state))


# Observations without a subgoal


def make_flat_view() -> View:
    return View(observe_flat, unit_box(FLAT_SIZE, _DRIFT_INDICES))


@inline
def observe_flat(state: Record, params: Record, out: np.ndarray) -> None:
    """Write the paddle's position, then the column, row, drift and speed of every slot."""
    max_drift, max_speed = float32(max(state.settings.max_drift, 1)), float32(state.settings.max_speed)
    divisors = float32(RIGHT_WALL), float32(LAST_CELL), max_drift, max_speed
    ratios = simd.interleave_ratios(rocks.load_rocks(state.rocks), divisors, state.rocks.count)
    out[0] = normalize_position(state, state.paddle)
    simd.store(out, 1, ratios)


@inline
def decode_flat(state: Record, observation: np.ndarray) -> bool:
    """Invert `observe_flat`, and return whether `observation` is possible with the settings of `state`."""
    in_bounds_count, rock_values = np.int32(0), observation[1:]
    for i in range(np.uint64(len(rock_values))):
        in_bounds_count = np.int32(in_bounds_count + (abs(rock_values[i]) <= float32(1)))
    if in_bounds_count < 4 * NUM_SLOTS or not 0 <= observation[0] <= 1:
        return False
    decoded, count = state.rocks, 0
    max_drift, max_speed = state.settings.max_drift, state.settings.max_speed
    state.paddle, is_valid = _denormalize(observation[0], get_max_position(state))
    rocks.clear_rocks(decoded)
    while count < NUM_SLOTS and observation[np.uint64(4 + 4 * count)] > 0:
        slot, offset = np.uint64(count), np.uint64(1 + 4 * count)
        decoded.col[slot], _ = _denormalize(observation[offset], RIGHT_WALL)
        decoded.row[slot], _ = _denormalize(observation[offset + np.uint64(1)], LAST_CELL)
        decoded.drift[slot], is_drift_exact = _denormalize(observation[offset + np.uint64(2)], max(max_drift, 1))
        decoded.speed[slot], is_speed_exact = _denormalize(observation[offset + np.uint64(3)], max_speed)
        is_valid &= is_drift_exact & is_speed_exact
        is_valid &= (abs(decoded.drift[slot]) <= max_drift) & (decoded.speed[slot] > 0)
        is_valid &= (decoded.col[slot] >= 0) & (decoded.row[slot] >= 0) & (decoded.row[slot] < LAST_CELL)
        count += 1
    decoded.count = count
    state.t = state.steps
    return is_valid


@inline
def _denormalize(normalized: float32, scale: int) -> tuple[Any, bool]:
    """Return `round(normalized * scale)`, and whether it is exact. If it is not, other settings set the scale."""
    value = normalized * float32(scale)
    return np.int32(np.rint(value)), abs(value - np.rint(value)) <= float32(0.02)


def make_nearby_view() -> View:
    return View(observe_nearby, unit_box(11, [2, 5, 8]))


@inline
def observe_nearby(state: Record, params: Record, out: np.ndarray) -> None:
    """Write the Compact observation without its subgoal features."""
    rock_features = _get_lowest_rock_features(state)
    out[0], out[1] = normalize_position(state, state.paddle), _get_danger(state)
    (out[2], out[3], out[4]), (out[5], out[6], out[7]), (out[8], out[9], out[10]) = rock_features


@inline
def _get_danger(state: Record) -> float32:
    """Return the normalized number of rocks in the danger zone."""
    return _get_ratio(min(rules.measure_threat(state)[1], MAX_DANGER_COUNT), MAX_DANGER_COUNT)


@inline
def _get_lowest_rock_features(state: Record) -> tuple[tuple[float32, ...], ...]:
    """Return the offsets from the paddle and the speed of each of the three lowest rocks, or zeros for no rock."""
    center, (cols, rows, _, speeds) = get_paddle_center(state), rocks.load_rocks(state.rocks)
    dxs, dys = simd.where(speeds > 0, cols - center, 0), simd.where(speeds > 0, LAST_CELL - rows, 0)
    first, second, third = rocks.get_top_priority_slots(state.rocks, center)
    return (
        _get_rock_features(state, dxs, dys, first),
        _get_rock_features(state, dxs, dys, second),
        _get_rock_features(state, dxs, dys, third),
    )


@inline
def _get_rock_features(state: Record, dxs: IntVector, dys: IntVector, slot: int) -> tuple[float32, ...]:
    dx, dy = simd.get_element(dxs, slot), simd.get_element(dys, slot)
    speed = _get_ratio(state.rocks.speed[slot], state.settings.max_speed)
    return _COLUMN_RATIOS[np.uint64(RIGHT_WALL + dx)], _get_ratio(dy, LAST_CELL), speed


def make_landing_view(landing_steps: int = DEFAULT_LANDING_STEPS, landing_reach: int = DEFAULT_LANDING_REACH) -> View:
    steps = check_int("landing_steps", landing_steps, 1, LAST_CELL)
    reach = check_int("landing_reach", landing_reach, 1, LAST_CELL)
    return View(observe_landing, unit_box(1 + steps * (2 * reach + 1)), {"steps": steps, "reach": reach})


@inline
def observe_landing(state: Record, params: Record, out: np.ndarray) -> None:
    """Write the paddle's position, then a map with a row per future step and a column per nearby position.

    An entry is 1 if a paddle at that position would collide at that step, or if the position is outside the grid.
    """
    horizon, reach, width = params.steps, params.reach, 2 * params.reach + 1
    origin = state.paddle - reach  # the position that the map's first column represents
    position = normalize_position(state, state.paddle)
    radius = reach * UNITS_PER_CELL + rules.get_collision_radius(state)
    slot_mask = rocks.get_approaching_mask(state.rocks, horizon, get_paddle_center(state), radius)
    simd.fill_zeros(out)
    out[0] = position
    while slot_mask:
        steps, first, last = predict_collision(state, np.uint64(simd.count_trailing_zeros(slot_mask)))
        slot_mask &= slot_mask - 1
        _fill_ones(out, 1 + (steps - 1) * width, max(first - origin, 0), min(last - origin, width - 1))
    first_in_grid, last_in_grid = -origin, get_max_position(state) - origin
    if (first_in_grid > 0) | (last_in_grid < width - 1):
        for row_offset in range(1, 1 + horizon * width, width):
            _fill_ones(out, row_offset, 0, first_in_grid - 1)
            _fill_ones(out, row_offset, last_in_grid + 1, width - 1)


@inline
def _fill_ones(out: np.ndarray, row_offset: int, first: int, last: int) -> None:
    """Set a row's entries from `first` to `last` inclusive. Writing four per iteration avoids branch mispredictions."""
    while first <= last:
        for i in range(4):
            out[np.uint64(row_offset + min(first + i, last))] = 1
        first += 4


def make_pixels_view() -> View:
    return View(observe_pixels, spaces.Box(0, 255, (IMAGE_SIZE, IMAGE_SIZE, 1), np.uint8))


@inline
def observe_pixels(state: Record, params: Record, out: np.ndarray) -> None:
    """Write a grayscale image that is centered on the paddle, with a trail behind each rock."""
    out.fill(0)
    shift = IMAGE_SIZE + (IMAGE_SIZE - state.settings.paddle_width) // 2 - state.paddle
    for y in range(IMAGE_SIZE):
        for cell in range(GRID_SIZE, IMAGE_SIZE):
            out[y, _wrap_x(cell + shift), 0] = WALL_INTENSITY
    for cell in range(state.paddle, state.paddle + state.settings.paddle_width):
        out[TOP_MARGIN + LAST_CELL, _wrap_x(cell + shift), 0] = PADDLE_INTENSITY
    for slot in range(np.uint64(state.rocks.count)):
        for age in range(TRAIL_STEPS + 1):
            row = state.rocks.row[slot] - age * state.rocks.speed[slot]
            if row >= 0:
                col = rocks.reflect_column(state.rocks.col[slot] - age * state.rocks.drift[slot])
                intensity = ROCK_INTENSITY if age == 0 else TRAIL_INTENSITY // age
                _draw_point(out, np.uint64(TOP_MARGIN + row), col + shift * UNITS_PER_CELL, intensity)


@inline
def _draw_point(out: np.ndarray, y: Any, col: int, intensity: int) -> None:
    """Split `intensity` between the two pixels around `col`, so that the image preserves its fractional part."""
    right_intensity = intensity * (col % UNITS_PER_CELL) // UNITS_PER_CELL
    left, right = _wrap_x(col // UNITS_PER_CELL), _wrap_x(col // UNITS_PER_CELL + 1)
    out[y, left, 0] = max(out[y, left, 0], intensity - right_intensity)
    out[y, right, 0] = max(out[y, right, 0], right_intensity)


@inline
def _wrap_x(x: int) -> Any:
    """Return a non-negative `x` modulo the image width. Unsigned division and indexing are faster than signed."""
    return np.uint32(x) % np.uint32(IMAGE_SIZE)


# Observations with a subgoal


def _make_subgoal_view(observe: ObserveFn, box: spaces.Box, interval: int | None = None, **kwargs: Any) -> View:
    """Return a view with the environment's subgoals or, given an `interval`, with its own random subgoals."""
    if interval is None:
        params = {"interval": subgoals.INTERVAL_FROM_SETTINGS}
    else:
        params = {"interval": check_int("interval", interval, 1, MAX_INTERVAL)}
    return View(observe, box, params, observe_subgoal=observe_subgoal, random=True, **kwargs)


@inline
def observe_subgoal(state: Record, params: Record, out: np.ndarray) -> None:
    """Write the target, the bitmask of legal lanes, and the subgoal's remaining steps and duration."""
    out[0], out[2], out[3] = get_subgoal(state, params.interval)
    out[1] = state.legal_lanes


@inline
def _get_subgoal_features(state: Record, params: Record) -> tuple[float32, ...]:
    """Return the target's position, its offset from the paddle, the fraction of steps left and the in-region flag."""
    target, remaining, duration = get_subgoal(state, params.interval)
    position = get_lane_position(state, target)
    offset = normalize_position(state, position - state.paddle)
    in_region = _to_flag(is_in_region(state, target))
    return normalize_position(state, position), offset, float32(remaining) / float32(duration), in_region


def make_reach_view(interval: int | None = None) -> View:
    return _make_subgoal_view(observe_reach, unit_box(6, [2]), interval)


@inline
def observe_reach(state: Record, params: Record, out: np.ndarray) -> None:
    position, subgoal_features = normalize_position(state, state.paddle), _get_subgoal_features(state, params)
    out[0], (out[1], out[2], out[3], out[4]), out[5] = position, subgoal_features, _get_danger(state)


def make_full_view(interval: int | None = None) -> View:
    return _make_subgoal_view(observe_full, unit_box(FLAT_SIZE + 4, [*_DRIFT_INDICES, FLAT_SIZE + 1]), interval)


@inline
def observe_full(state: Record, params: Record, out: np.ndarray) -> None:
    observe_flat(state, params, out)
    out[FLAT_SIZE], out[FLAT_SIZE + 1], out[FLAT_SIZE + 2], out[FLAT_SIZE + 3] = _get_subgoal_features(state, params)


def make_compact_view(interval: int | None = None) -> View:
    return _make_subgoal_view(observe_compact, unit_box(15, [2, 6, 9, 12]), interval)


@inline
def observe_compact(state: Record, params: Record, out: np.ndarray) -> None:
    observe_reach(state, params, out)
    rock_features = _get_lowest_rock_features(state)
    (out[6], out[7], out[8]), (out[9], out[10], out[11]), (out[12], out[13], out[14]) = rock_features


def make_landing_worker_view(
    landing_steps: int = DEFAULT_LANDING_STEPS, landing_reach: int = DEFAULT_LANDING_REACH, interval: int | None = None
) -> View:
    landing_view = make_landing_view(landing_steps, landing_reach)
    size = landing_view.box.low.size
    view = _make_subgoal_view(observe_landing_worker, unit_box(size + 2, [size]), interval)
    return replace(view, options=view.options | landing_view.options)


@inline
def observe_landing_worker(state: Record, params: Record, out: np.ndarray) -> None:
    """Write the Landing observation, then the target's offset from the paddle and the in-region flag."""
    observe_landing(state, params, out)
    target, _, _ = get_subgoal(state, params.interval)
    offset = normalize_position(state, get_lane_position(state, target) - state.paddle)
    out[-2], out[-1] = offset, _to_flag(is_in_region(state, target))


def make_goal_view() -> View:
    parts = {"observation": slice(0, 11), "achieved_goal": slice(11, 14), "desired_goal": slice(14, 17)}
    return _make_subgoal_view(observe_goal, unit_box(17, [2, 5, 8]), parts=parts)


@inline
def observe_goal(state: Record, params: Record, out: np.ndarray) -> None:
    """Write the Nearby observation, then the achieved and desired goals: a position, its lane and a collision flag."""
    observe_nearby(state, params, out)
    out[11], out[12], out[13] = out[0], get_paddle_lane(state) / (NUM_LANES - 1), rules.has_collided(state)
    target, _, _ = get_subgoal(state, params.interval)
    out[14], out[15], out[16] = normalize_position(state, get_lane_position(state, target)), target / (NUM_LANES - 1), 0


def make_manager_view(interval: int | None = None) -> View:
    return _make_subgoal_view(observe_manager, unit_box(3 * NUM_LANES + 6), interval, mask_at=MANAGER_MASK_OFFSET)


@inline
def observe_manager(state: Record, params: Record, out: np.ndarray) -> None:
    """Write each lane's time to impact (TTI), its average with the adjacent lanes, the action mask and six scalars."""
    positions, lane_ttis, paddle_tti = subgoals.get_lane_positions(state), simd.broadcast(MAX_TTI), MAX_TTI
    for slot in range(state.rocks.count):
        steps, first, last = predict_collision(state, slot)
        lane_ttis = min(lane_ttis, simd.where((first <= positions) & (positions <= last), steps, MAX_TTI))
        paddle_tti = min(paddle_tti, steps if (first <= state.paddle) & (state.paddle <= last) else MAX_TTI)
    for lane in range(NUM_LANES):
        out[lane] = simd.get_element(lane_ttis, lane)
    for lane in range(NUM_LANES):
        adjacent_sum = (out[lane - 1] if lane > 0 else 0) + (out[lane + 1] if lane < NUM_LANES - 1 else 0)
        out[NUM_LANES + lane] = (out[lane] + adjacent_sum) / (3 * MAX_TTI)
    for lane in range(NUM_LANES):
        out[lane] /= MAX_TTI
    _write_action_mask(state, out, MANAGER_MASK_OFFSET)
    target, remaining, duration = get_subgoal(state, params.interval)
    out[36], out[37] = get_paddle_lane(state) / (NUM_LANES - 1), target / (NUM_LANES - 1)
    out[38], out[39] = remaining / duration, normalize_position(state, state.paddle)
    out[40], out[41] = _get_danger(state), paddle_tti / MAX_TTI


def make_flat_manager_view() -> View:
    return _make_subgoal_view(observe_flat_manager, unit_box(FLAT_SIZE + NUM_LANES, _DRIFT_INDICES), mask_at=FLAT_SIZE)


@inline
def observe_flat_manager(state: Record, params: Record, out: np.ndarray) -> None:
    """Write the Flat observation and the action mask, for a manager that learns its own features."""
    observe_flat(state, params, out)
    _write_action_mask(state, out, FLAT_SIZE)


@inline
def _write_action_mask(state: Record, out: np.ndarray, offset: int) -> None:
    reachable_lanes = subgoals.get_reachable_lanes(state)
    for lane in range(NUM_LANES):
        out[offset + lane] = reachable_lanes >> lane & 1


VIEWS = {
    "flat": make_flat_view,
    "nearby": make_nearby_view,
    "landing": make_landing_view,
    "pixels": make_pixels_view,
    "reach": make_reach_view,
    "full": make_full_view,
    "compact": make_compact_view,
    "landing_worker": make_landing_worker_view,
    "goal": make_goal_view,
    "manager": make_manager_view,
    "flat_manager": make_flat_manager_view,
}
WORKER_VIEWS = (
    *("reach", "full", "compact", "landing_worker", "goal"),
    *("flat", "nearby", "landing", "manager", "flat_manager"),
)
