"""The observation functions of Paddle Breakout and their spaces."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_asteroid_dodge.breakout import rules
from gym_asteroid_dodge.breakout.rules import (
    BALL_CONTACT_Y,
    BALL_SIZE,
    BALL_SPEED,
    BRICK_COLUMNS,
    BRICK_COUNT,
    BRICK_HEIGHT,
    BRICK_ROWS,
    BRICK_WIDTH,
    HEIGHT,
    MAX_BALL_X,
    MAX_BALL_Y,
    MAX_PADDLE_X,
    MAX_VX,
    PADDLE_WIDTH,
    WIDTH,
    get_ball_offset,
    get_brick_position,
)
from gym_asteroid_dodge.core import simd
from gym_asteroid_dodge.core.checks import check_names
from gym_asteroid_dodge.core.compiling import Record, inline
from gym_asteroid_dodge.core.views import View, unit_box

STATE_SIZE = 5 + BRICK_COUNT
POSITION_BIN, ANGLE_BIN = 7, 8  # the grid's resolution, in pixels and in degrees
_HALF_TURN_BINS = 180 // ANGLE_BIN
_BIN_COTANGENTS = 1 / np.tan(np.radians(np.arange(ANGLE_BIN, 360, ANGLE_BIN)))  # of the angles between two bins

TILING_COUNT, OFFSET_TILE_COUNT, VX_TILE_COUNT = 8, 6, 5
OFFSET_TILE_WIDTH, VX_TILE_WIDTH = 48, 6  # in pixels, and in pixels per frame
TILE_COUNT = TILING_COUNT * OFFSET_TILE_COUNT * VX_TILE_COUNT

DEFAULT_FEATURES = "landing"
# An observation concatenates the selected feature sets in this order.
FEATURE_SET_SIZES = {
    "positions": 5,
    "distances": 7,
    "interactions": 6,
    "sides": 4,
    "landing": 7,
    "zones": 3,
    "tiles": TILE_COUNT,
}
POSITIONS, DISTANCES, INTERACTIONS, SIDES, LANDING, ZONES, TILES = (1 << bit for bit in range(len(FEATURE_SET_SIZES)))

IMAGE_HEIGHT, IMAGE_WIDTH = 36, 52  # the image wraps around horizontally, and its 4 extra columns show the wall
IMAGE_SCALE = IMAGE_HEIGHT / HEIGHT
BALL_CHANNEL, TRAIL_CHANNEL, OBSTACLE_CHANNEL = range(3)
PADDLE_INTENSITY, BRICK_INTENSITY, WALL_INTENSITY = 255, 128, 64
TRAIL_FRAMES = 4


@inline
def observe_state(state: Record, params: Record, out: np.ndarray) -> None:
    _write_positions(state, out)
    simd.store_as_floats(out, 5, state.bricks)


@inline
def decode_state(state: Record, observation: np.ndarray) -> bool:
    """Invert `observe_state` into `state`, to float32 precision, and return whether `observation` is valid."""
    valid = True
    for index in range(STATE_SIZE):
        is_velocity = (index == 3) | (index == 4)
        valid &= (abs(observation[index]) <= 1) & ((observation[index] >= 0) | is_velocity)
    state.paddle = np.rint(observation[0] * MAX_PADDLE_X) if valid else 0
    state.x, state.y = observation[1] * MAX_BALL_X, observation[2] * MAX_BALL_Y
    state.vx, state.vy = observation[3] * MAX_VX, observation[4] * BALL_SPEED
    state.bricks_left = 0
    for index in range(BRICK_COUNT):
        state.bricks[index] = observation[5 + index] > 0.5
        state.bricks_left += state.bricks[index]
    return valid and state.vy != 0


@inline
def observe_grid(state: Record, params: Record, out: np.ndarray) -> None:
    out[0], out[1], out[2] = state.paddle // POSITION_BIN, int(state.x) // POSITION_BIN, int(state.y) // POSITION_BIN
    out[3] = _get_angle_bin(state.vx, state.vy)
    for index in range(BRICK_COUNT):
        out[4 + index] = state.bricks[index]


@inline
def _get_angle_bin(vx: float, vy: float) -> int:
    """Return the direction in degrees from 0 to 360, floor-divided by `ANGLE_BIN`. `math.atan2` varies by platform."""
    angle_bin, cotangents = 0, _BIN_COTANGENTS[:_HALF_TURN_BINS]
    if vy < 0:
        angle_bin, cotangents, vx, vy = _HALF_TURN_BINS, _BIN_COTANGENTS[_HALF_TURN_BINS:], -vx, -vy
    for i in range(_HALF_TURN_BINS):
        angle_bin += vx < cotangents[i] * vy
    return angle_bin


@inline
def observe_features(state: Record, params: Record, out: np.ndarray) -> None:
    """Write the feature sets in the bitmask `params.sets`. Each `_write_*` function returns the size of its set."""
    start = 0
    if params.sets & POSITIONS:
        start += _write_positions(state, out[start:])
    if params.sets & DISTANCES:
        start += _write_distances(state, out[start:])
    if params.sets & INTERACTIONS:
        start += _write_interactions(state, out[start:])
    if params.sets & SIDES:
        start += _write_one_hot(out[start:], 2 * (get_ball_offset(state) >= 0) + (state.vx >= 0), 4)
    if params.sets & LANDING:
        start += _write_landing(state, out[start:])
    if params.sets & ZONES:
        start += _write_zones(state, out[start:])
    if params.sets & TILES:
        _write_tiles(state, out[start:])


@inline
def _write_positions(state: Record, out: np.ndarray) -> int:
    out[0], out[1], out[2] = state.paddle / MAX_PADDLE_X, state.x / MAX_BALL_X, state.y / MAX_BALL_Y
    out[3], out[4] = state.vx / MAX_VX, state.vy / BALL_SPEED
    return 5


@inline
def _write_distances(state: Record, out: np.ndarray) -> int:
    """Write the ball's distances to the left, right and top walls, the paddle (dx, dy, |dx|) and the nearest brick."""
    out[0], out[1], out[2] = state.x / MAX_BALL_X, 1 - state.x / MAX_BALL_X, state.y / MAX_BALL_Y
    out[3], out[4] = get_ball_offset(state) / WIDTH, (BALL_CONTACT_Y - state.y) / HEIGHT
    out[5] = abs(get_ball_offset(state)) / WIDTH
    min_squared_distance = float(WIDTH**2 + HEIGHT**2)
    for index in range(BRICK_COUNT):
        if state.bricks[index]:
            left, top = get_brick_position(index)
            dx, dy = state.x - left + (BALL_SIZE - BRICK_WIDTH) / 2, state.y - top + (BALL_SIZE - BRICK_HEIGHT) / 2
            min_squared_distance = min(min_squared_distance, dx * dx + dy * dy)
    out[6] = math.sqrt(min_squared_distance / (WIDTH**2 + HEIGHT**2))
    return 7


@inline
def _write_interactions(state: Record, out: np.ndarray) -> int:
    """Write the pairwise products of the ball's normalized offset, `y`, `vx` and `vy`."""
    offset, y, vx, vy = get_ball_offset(state) / WIDTH, state.y / MAX_BALL_Y, state.vx / MAX_VX, state.vy / BALL_SPEED
    out[0], out[1], out[2], out[3], out[4], out[5] = offset * y, offset * vx, offset * vy, y * vx, y * vy, vx * vy
    return 6


@inline
def _write_landing(state: Record, out: np.ndarray) -> int:
    """Write the predicted landing (offset at two scales, time and `vx`), then the direction, paddle and brick count."""
    frame_count, offset, vx = _predict_landing(state)
    out[0], out[1] = offset / WIDTH, min(max(offset / PADDLE_WIDTH, -1.0), 1.0)
    out[2], out[3], out[4] = min(frame_count / 256, 1.0), vx / MAX_VX, state.vy > 0
    out[5], out[6] = 2 * state.paddle / MAX_PADDLE_X - 1, state.bricks_left / BRICK_COUNT
    return 7


@inline
def _write_zones(state: Record, out: np.ndarray) -> int:
    """Write a one-hot prediction: the ball lands left of, on, or right of the paddle's middle half."""
    offset = _predict_landing(state)[1]
    return _write_one_hot(out, 1 + (offset > PADDLE_WIDTH / 4) - (offset <= -PADDLE_WIDTH / 4), 3)


@inline
def _write_tiles(state: Record, out: np.ndarray) -> int:
    """Write a tile coding of the ball's offset and `vx`, with one active tile per tiling."""
    for index in range(TILE_COUNT):
        out[index] = 0
    for tiling in range(TILING_COUNT):
        # The asymmetric displacement (1, 3) spreads the tile corners evenly.
        offset_tile = _find_tile(get_ball_offset(state) / OFFSET_TILE_WIDTH, tiling, OFFSET_TILE_COUNT)
        vx_tile = _find_tile(state.vx / VX_TILE_WIDTH, 3 * tiling % TILING_COUNT, VX_TILE_COUNT)
        out[(tiling * OFFSET_TILE_COUNT + offset_tile) * VX_TILE_COUNT + vx_tile] = 1
    return TILE_COUNT


@inline
def _find_tile(value: float, displacement: int, tile_count: int) -> int:
    """Return the index of the tile that contains `value`, among unit tiles around 0. The outer two are unbounded."""
    return min(max(int(value + (tile_count - 1) / 2 + (displacement + 0.5) / TILING_COUNT), 0), tile_count - 1)


@inline
def _write_one_hot(out: np.ndarray, active_index: int, size: int) -> int:
    for index in range(size):
        out[index] = index == active_index
    return size


@inline
def _predict_landing(state: Record) -> tuple[float, float, float]:
    """Return the frames until the ball reaches the paddle's height, and its offset and `vx` then, ignoring bricks."""
    vertical_distance = BALL_CONTACT_Y - state.y if state.vy > 0 else BALL_CONTACT_Y + state.y
    frame_count = max(vertical_distance, 0.0) / abs(state.vy)
    unfolded_x = state.x + frame_count * state.vx  # reflections at the side walls have a period of 2 * MAX_BALL_X
    unfolded_x -= 2 * MAX_BALL_X * np.floor(unfolded_x / (2 * MAX_BALL_X))
    x = MAX_BALL_X - abs(unfolded_x - MAX_BALL_X)
    return frame_count, get_ball_offset(state) + x - state.x, state.vx if unfolded_x < MAX_BALL_X else -state.vx


@inline
def observe_pixels(state: Record, params: Record, out: np.ndarray) -> None:
    """Write an RGB image that is shifted horizontally to center the paddle."""
    out.fill(0)
    shift = 1.5 * IMAGE_WIDTH - (state.paddle + PADDLE_WIDTH / 2) * IMAGE_SCALE
    for column in range(int(WIDTH * IMAGE_SCALE + shift + 0.5), int(IMAGE_WIDTH + shift + 0.5)):
        for row in range(IMAGE_HEIGHT):
            out[row, column % IMAGE_WIDTH, OBSTACLE_CHANNEL] = WALL_INTENSITY
    paddle_width = int(PADDLE_WIDTH * IMAGE_SCALE)
    for column in range((IMAGE_WIDTH - paddle_width) // 2, (IMAGE_WIDTH + paddle_width) // 2):
        out[int(rules.PADDLE_Y * IMAGE_SCALE), column, OBSTACLE_CHANNEL] = PADDLE_INTENSITY
    for brick_column in range(BRICK_COLUMNS):
        left = int(get_brick_position(brick_column)[0] * IMAGE_SCALE + shift + 0.5)
        for column in range(left, left + int(BRICK_WIDTH * IMAGE_SCALE)):
            for brick_row in range(BRICK_ROWS):
                row = int((rules.BRICK_TOP + brick_row * rules.ROW_PITCH + BRICK_HEIGHT / 2) * IMAGE_SCALE)
                is_present = state.bricks[brick_row * BRICK_COLUMNS + brick_column]
                out[row, column % IMAGE_WIDTH, OBSTACLE_CHANNEL] = BRICK_INTENSITY * is_present
    _splat_ball(out, BALL_CHANNEL, state.x, state.y, shift)
    _splat_ball(out, TRAIL_CHANNEL, state.x - TRAIL_FRAMES * state.vx, state.y - TRAIL_FRAMES * state.vy, shift)


@inline
def _splat_ball(out: np.ndarray, channel: int, x: float, y: float, shift: float) -> None:
    """Draw the ball on the four pixels around its center, with bilinear weights that preserve its subpixel position."""
    center_x = (x + BALL_SIZE / 2) * IMAGE_SCALE + shift - 0.5
    center_y = min(max((y + BALL_SIZE / 2) * IMAGE_SCALE - 0.5, 0.0), IMAGE_HEIGHT - 1.001)
    for row in (int(center_y), int(center_y) + 1):
        for column in (int(center_x), int(center_x) + 1):
            out[row, column % IMAGE_WIDTH, channel] = 255 * (1 - abs(center_y - row)) * (1 - abs(center_x - column))


def make_state_view() -> View:
    return View(observe_state, unit_box(STATE_SIZE, signed=[3, 4]))


def make_grid_view() -> View:
    max_bins = [MAX_PADDLE_X // POSITION_BIN, MAX_BALL_X // POSITION_BIN, MAX_BALL_Y // POSITION_BIN, 359 // ANGLE_BIN]
    high = np.array(max_bins + [1] * BRICK_COUNT, np.float32)
    return View(observe_grid, spaces.Box(np.zeros_like(high), high))


def make_features_view(features: Any = DEFAULT_FEATURES) -> View:
    names = [features] if isinstance(features, str) else features
    if not isinstance(names, (list, tuple)) or not names or not all(isinstance(name, str) for name in names):
        raise ValueError(f"features must name one or more of {', '.join(FEATURE_SET_SIZES)}, got {features!r}")
    check_names("feature set", names, FEATURE_SET_SIZES)
    size = sum(FEATURE_SET_SIZES[name] for name in set(names))
    bitmask = sum(1 << bit for bit, name in enumerate(FEATURE_SET_SIZES) if name in names)
    return View(observe_features, unit_box(size, signed=range(size)), {"sets": bitmask})


def make_pixels_view() -> View:
    return View(observe_pixels, spaces.Box(0, 255, (IMAGE_HEIGHT, IMAGE_WIDTH, 3), np.uint8))


VIEWS = {"state": make_state_view, "grid": make_grid_view, "features": make_features_view, "pixels": make_pixels_view}
