"""Rendering of Paddle Breakout."""

from functools import lru_cache

import numpy as np

from gym_asteroid_dodge.breakout import rules
from gym_asteroid_dodge.core.rendering import (
    ALERT_COLOR,
    MUTED_COLOR,
    PADDLE_COLOR,
    STATUS_BAR_HEIGHT,
    TEXT_COLOR,
    Color,
    draw_text,
    get_background,
    get_rounded_rect,
    pygame,
)

_ROW_COLORS = ((244, 114, 132), (251, 156, 92), (250, 214, 104), (126, 217, 141), (104, 186, 245), (170, 148, 246))
_TRAIL_DOTS = ((6, 6, (52, 60, 100)), (4, 9, (76, 86, 128)), (2, 12, (112, 122, 162)))  # age, diameter and color


def render_frame(state: np.void, *_: object) -> pygame.Surface:
    """Render `state`. The phase and the overlay are unused, because a step is one frame and there are no subgoals."""
    x, y, vx, vy = (float(state[name]) for name in ("x", "y", "vx", "vy"))
    missed = y > rules.PADDLE_Y
    surface = _render_bricks(state["bricks"].tobytes()).copy()
    paddle_sprite = get_rounded_rect(rules.PADDLE_WIDTH, rules.PADDLE_HEIGHT, PADDLE_COLOR, 6)
    surface.blit(paddle_sprite, (int(state["paddle"]), STATUS_BAR_HEIGHT + rules.PADDLE_Y))
    for age, diameter, color in _TRAIL_DOTS:
        if state["steps"] and 0 <= y - age * vy <= rules.PADDLE_Y:
            _draw_ball(surface, x - age * vx, y - age * vy, diameter, color)
    _draw_ball(surface, x, y, rules.BALL_SIZE, ALERT_COLOR if missed else TEXT_COLOR)

    status, status_color = f"score {state['score']}", MUTED_COLOR
    if missed:
        status, status_color = f"missed, {status}", ALERT_COLOR
    elif state["bricks_left"] == 0:
        status = f"cleared, {status}"
    draw_text(surface, status, status_color, midright=(rules.WIDTH - 10, STATUS_BAR_HEIGHT // 2))
    return surface


def _draw_ball(surface: pygame.Surface, x: float, y: float, diameter: int, color: Color) -> None:
    """Draw a circle at the center of the ball's bounding box, whose top-left corner is (`x`, `y`)."""
    margin = (rules.BALL_SIZE - diameter) / 2
    sprite = get_rounded_rect(diameter, diameter, color, diameter // 2)
    surface.blit(sprite, (x + margin, STATUS_BAR_HEIGHT + y + margin))


@lru_cache(maxsize=16)
def _render_bricks(brick_flags: bytes) -> pygame.Surface:
    """Render the background and the remaining bricks. The surface is cached, so copy it before drawing on it."""
    surface = get_background(rules.WIDTH, STATUS_BAR_HEIGHT + rules.HEIGHT).copy()
    for index, is_present in enumerate(brick_flags):
        if is_present:
            left, top = rules.get_brick_position(index)
            color = _ROW_COLORS[index // rules.BRICK_COLUMNS]
            sprite = get_rounded_rect(rules.BRICK_WIDTH, rules.BRICK_HEIGHT, color, 3)
            surface.blit(sprite, (left, STATUS_BAR_HEIGHT + top))
    return surface
