"""The settings and dynamics of Paddle Breakout. Positions are top-left corners, in pixels."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gym_asteroid_dodge.core.checks import check_int
from gym_asteroid_dodge.core.compiling import Record, inline
from gym_asteroid_dodge.core.rng import Stream, draw, fraction
from gym_asteroid_dodge.core.settings import Settings

WIDTH, HEIGHT = 640, 480
BRICK_WIDTH, BRICK_HEIGHT = 60, 15
BRICK_ROWS, BRICK_COLUMNS = 6, 9
BRICK_LEFT, BRICK_TOP, COLUMN_PITCH, ROW_PITCH = 10, 60, 70, 20
BRICK_COUNT = BRICK_ROWS * BRICK_COLUMNS
PADDLE_WIDTH, PADDLE_HEIGHT, PADDLE_START_X, PADDLE_Y, PADDLE_SPEED = 80, 12, 300, 458, 7
BALL_SIZE, BALL_START_X, BALL_SPEED, MAX_VX = 16, 340, 5, 20
MAX_PADDLE_X, MAX_BALL_X, MAX_BALL_Y = WIDTH - PADDLE_WIDTH, WIDTH - BALL_SIZE, HEIGHT - BALL_SIZE
BALL_CONTACT_Y = PADDLE_Y - BALL_SIZE  # of a ball that touches the top of the paddle
OFFSET_PER_VX = 7  # a bounce on the paddle adds 1 to `vx` for this many pixels of offset
BRICK_POINTS, CLEAR_BONUS, MISS_PENALTY_PER_PIXEL = 3, 1000, 0.05
MAX_ACTION_REPEAT = 100

STATE_FIELDS = [
    ("bricks", "u1", (BRICK_COUNT,)),  # 1 for each remaining brick, in row-major order
    ("frame_count", "u1"),  # frames simulated by the last step
    ("bricks_left", "i2"),
    ("paddle", "i2"),
    ("score", "i2"),
    ("x", "f8"),
    ("y", "f8"),
    ("vx", "f8"),
    ("vy", "f8"),
]


@dataclass(frozen=True)
class BreakoutSettings(Settings):
    action_repeat: int = 1

    training_only: ClassVar[tuple[str, ...]] = ("action_repeat",)

    def __post_init__(self) -> None:
        vars(self).update(action_repeat=check_int("action_repeat", self.action_repeat, 1, MAX_ACTION_REPEAT))

    @property
    def frames_per_step(self) -> int:
        return self.action_repeat

    def encode(self) -> dict[str, Any]:
        return {"action_repeat": np.int16(self.action_repeat)}


@inline
def get_brick_position(index: int) -> tuple[int, int]:
    return BRICK_LEFT + COLUMN_PITCH * (index % BRICK_COLUMNS), BRICK_TOP + ROW_PITCH * (index // BRICK_COLUMNS)


@inline
def get_ball_offset(state: Record) -> float:
    """Return the x coordinate of the ball's center relative to the paddle's center."""
    return (state.x + BALL_SIZE / 2) - (state.paddle + PADDLE_WIDTH / 2)


@inline
def compute_score(bricks_left: int) -> int:
    """Return the score of an episode with `bricks_left` bricks remaining. The first brick scores nothing."""
    return BRICK_POINTS * max(BRICK_COUNT - bricks_left - 1, 0) + CLEAR_BONUS * (bricks_left == 0)


@inline
def reset_env(state: Record) -> None:
    for index in range(BRICK_COUNT):
        state.bricks[index] = 1
    state.bricks_left, state.score, state.paddle = BRICK_COUNT, 0, PADDLE_START_X
    state.frame_count = 0
    state.x, state.y = BALL_START_X, BALL_CONTACT_Y
    sine = _compute_sine((fraction(draw(state, Stream.GAME, 0)) - 0.5) * math.pi / 2)
    state.vx, state.vy = BALL_SPEED * sine, -BALL_SPEED * math.sqrt(1 - sine * sine)


@inline
def step_env(state: Record, action: int) -> tuple[float, bool]:
    """Apply `action` for `action_repeat` frames, and return the total reward and whether the episode terminated."""
    total_reward = 0.0
    for frame in range(state.settings.action_repeat):
        state.frame_count = frame + 1
        reward, terminated = _step_frame(state, action)
        total_reward += reward
        if terminated:
            return total_reward, True
    return total_reward, False


@inline
def _step_frame(state: Record, action: int) -> tuple[float, bool]:
    state.paddle = min(max(state.paddle + (action - 1) * PADDLE_SPEED, 0), MAX_PADDLE_X)
    previous_x = state.x
    _move_ball(state)
    if state.y < BRICK_TOP + BRICK_ROWS * ROW_PITCH:
        return _break_brick(state, previous_x), state.bricks_left == 0
    if _overlaps_ball(state, state.paddle, PADDLE_Y, PADDLE_WIDTH, PADDLE_HEIGHT):
        state.y, state.vy = BALL_CONTACT_Y, -abs(state.vy)
        state.vx = min(max(state.vx + get_ball_offset(state) / OFFSET_PER_VX, -MAX_VX), MAX_VX)
    elif state.y > PADDLE_Y:
        return -MISS_PENALTY_PER_PIXEL * abs(get_ball_offset(state)), True
    return 0.0, False


@inline
def _move_ball(state: Record) -> None:
    state.x += state.vx
    state.y += state.vy
    if state.x <= 0:
        state.x, state.vx = 0, abs(state.vx)
    elif state.x >= MAX_BALL_X:
        state.x, state.vx = MAX_BALL_X, -abs(state.vx)
    if state.y < 0:
        state.y, state.vy = 0, -state.vy


@inline
def _break_brick(state: Record, previous_x: float) -> float:
    """Remove the first brick that the ball overlaps, if any, reflect the ball, and return the points scored."""
    # The ball can overlap at most two rows and two columns.
    top_row, left_column = (int(state.y) - BRICK_TOP) // ROW_PITCH, (int(state.x) - BRICK_LEFT) // COLUMN_PITCH
    for row in range(max(top_row, 0), min(top_row + 2, BRICK_ROWS)):
        for column in range(max(left_column, 0), min(left_column + 2, BRICK_COLUMNS)):
            index = row * BRICK_COLUMNS + column
            left, top = get_brick_position(index)
            if state.bricks[index] and _overlaps_ball(state, left, top, BRICK_WIDTH, BRICK_HEIGHT):
                if previous_x + BALL_SIZE <= left or previous_x >= left + BRICK_WIDTH:
                    state.vx = -state.vx
                else:
                    state.vy = -state.vy
                state.bricks[index] = 0
                state.bricks_left -= 1
                points = compute_score(state.bricks_left) - state.score
                state.score += points
                return float(points)
    return 0.0


@inline
def _overlaps_ball(state: Record, left: int, top: int, width: int, height: int) -> bool:
    """Return whether a rectangle overlaps the ball's bounding box. A shared edge is not an overlap."""
    x, y = state.x, state.y
    return y + BALL_SIZE > top and y < top + height and x + BALL_SIZE > left and x < left + width


@inline
def _compute_sine(angle: float) -> float:
    """Return sin(`angle`) by Taylor series, which unlike `math.sin` is bit-identical on all platforms.

    The result is exact up to rounding for angles within 45° of 0.
    """
    series = 1.0
    for order in range(16, 0, -2):
        series = 1 - series * angle * angle / (order * (order + 1))
    return angle * series
