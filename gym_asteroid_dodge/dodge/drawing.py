"""Rendering of Asteroid Dodge's states and observations.

Trails and interpolated frames are extrapolated backward from the current state, so rendering keeps no history.
"""

import math
from collections.abc import Iterable
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from gym_asteroid_dodge.core.rendering import (
    ALERT_COLOR,
    FIELD_COLOR,
    INACTIVE_COLOR,
    MAX_IMAGE_SIZE,
    MUTED_COLOR,
    PADDLE_COLOR,
    STATUS_BAR_HEIGHT,
    Color,
    ObservationImage,
    downsample,
    draw_text,
    get_background,
    get_rounded_rect,
    make_sprite_canvas,
    make_surface,
    pygame,
    render_heatmap,
)
from gym_asteroid_dodge.core.views import RenderOverlay, View
from gym_asteroid_dodge.dodge.rocks import GRID_SIZE, LAST_CELL, UNITS_PER_CELL, compute_priority, reflect_column
from gym_asteroid_dodge.dodge.rules import get_paddle_center, has_collided
from gym_asteroid_dodge.dodge.settings import DodgeSettings
from gym_asteroid_dodge.dodge.subgoals import NUM_LANES, get_lane, is_near
from gym_asteroid_dodge.dodge.views import FLAT_SIZE, MAX_DANGER_COUNT

CELL_SIZE = 12  # in pixels
WIDTH = GRID_SIZE * CELL_SIZE
FIELD_BOTTOM = STATUS_BAR_HEIGHT + WIDTH
HEIGHT = FIELD_BOTTOM + 16  # the lane indicator is below the field

SLOW_ROCK_COLOR: Color = (176, 184, 214)
FAST_ROCK_COLOR: Color = (255, 170, 80)
HIGHLIGHT_COLOR: Color = (250, 240, 137)
_REGION_TINT: Color = (4, 22, 18)

_ROCK_SHAPE_COUNT = 7
_TRAIL_DOT_COUNT, _TRAIL_SPACING = 6, 0.6  # the spacing is in steps
_OBSERVATION_CELL_SIZE = MAX_IMAGE_SIZE[1] // GRID_SIZE
_VELOCITY_LINE_STEPS = 2  # the length of the line that shows an observed rock's velocity

_Rock = tuple[float, float, float, int]  # column, row, drift and speed


def render_frame(record: np.void, phase: float, overlay: RenderOverlay | None) -> pygame.Surface:
    """Render a state at fraction `phase` of its last step. An `overlay` adds the subgoal and the observed rocks."""
    state = _to_namespace(record.dtype, record.item())
    surface = get_background(WIDTH, HEIGHT).copy()
    lag = 1 - phase if state.t else 0  # in steps
    observed_rocks = []
    if overlay:
        _draw_subgoal(surface, state.settings.paddle_width, overlay)
        observed_rocks = _list_observed_rocks(state, overlay.view)
    for index in range(state.rocks.count):
        _draw_rock(surface, state, index, lag, index in observed_rocks)

    collided = has_collided(state) and phase == 1
    paddle_color = ALERT_COLOR if collided else PADDLE_COLOR
    paddle_sprite = get_rounded_rect(state.settings.paddle_width * CELL_SIZE, CELL_SIZE - 2, paddle_color, 5)
    paddle_position = state.paddle + (state.previous_paddle - state.paddle) * lag
    surface.blit(paddle_sprite, (paddle_position * CELL_SIZE, FIELD_BOTTOM - CELL_SIZE + 1))
    status, status_color = f"step {state.t}", MUTED_COLOR
    if collided:
        _draw_sprite(surface, _get_explosion_sprite(), state.impact / UNITS_PER_CELL, LAST_CELL)
        status, status_color = f"collision, {status}", ALERT_COLOR
    draw_text(surface, status, status_color, midright=(WIDTH - 10, STATUS_BAR_HEIGHT // 2))
    return surface


def get_center_cell_x(position: int, paddle_width: int) -> int:
    """Return the left edge, in pixels, of the cell at the center of a paddle at `position`."""
    return position * CELL_SIZE + (paddle_width - 1) * CELL_SIZE // 2


def _to_namespace(dtype: np.dtype, values: Iterable[Any]) -> Any:
    """Convert a record's `values` to a namespace of Python objects, on which `@inline` functions run uncompiled."""
    fields = {}
    for name, value in zip(dtype.names or (), values, strict=True):
        if isinstance(value, tuple):
            fields[name] = _to_namespace(dtype[name], value)
        else:
            fields[name] = value.tolist() if isinstance(value, np.ndarray) else value
    return SimpleNamespace(**fields)


def _list_observed_rocks(state: Any, view_name: str) -> list[int]:
    """Return the indices of the rocks that a worker's observation lists individually."""
    indices = list(range(state.rocks.count))
    if view_name in ("compact", "goal"):
        return sorted(indices, key=lambda index: -compute_priority(state.rocks, index, get_paddle_center(state)))[:3]
    return indices if view_name == "full" else []


def _get_rock_color(speed: int, speeds: Iterable[int]) -> Color:
    return FAST_ROCK_COLOR if speed > min(speeds) else SLOW_ROCK_COLOR


def _draw_rock(surface: pygame.Surface, state: Any, index: int, lag: float, highlighted: bool) -> None:
    """Draw rock `index` and its trail at their positions of `lag` steps ago."""
    rocks = state.rocks
    column, row, drift, speed = rocks.col[index], rocks.row[index], rocks.drift[index], rocks.speed[index]
    color = _get_rock_color(speed, state.settings.speeds[: state.settings.speed_count])
    shape_seed = (state.t - row // speed) % _ROCK_SHAPE_COUNT  # from the spawn step, so a rock keeps its shape
    for dot in range(_TRAIL_DOT_COUNT, -1, -1):  # dot 0 is the rock itself
        age = lag + dot * _TRAIL_SPACING
        if age * speed <= row:
            sprite = _get_trail_sprite(color, dot) if dot else _get_rock_sprite(color, shape_seed, highlighted)
            _draw_sprite(surface, sprite, reflect_column(column - age * drift) / UNITS_PER_CELL, row - age * speed)


def _draw_subgoal(surface: pygame.Surface, paddle_width: int, overlay: RenderOverlay) -> None:
    """Tint the subgoal's region, and draw the lane indicator, in which masked lanes are red."""
    position_count = GRID_SIZE + 1 - paddle_width
    for position in range(position_count):
        lane, left = int(get_lane(position, position_count)), get_center_cell_x(position, paddle_width)
        if is_near(lane, overlay.subgoal):
            field_column = left, STATUS_BAR_HEIGHT, CELL_SIZE, GRID_SIZE * CELL_SIZE
            surface.fill(_REGION_TINT, field_column, pygame.BLEND_RGB_ADD)
        if lane == overlay.subgoal:
            color = PADDLE_COLOR
        else:
            color = INACTIVE_COLOR if overlay.legal_subgoals >> lane & 1 else ALERT_COLOR
        is_lane_end = position == position_count - 1 or get_lane(position + 1, position_count) != lane
        surface.fill(color, (left + 1, FIELD_BOTTOM + 5, CELL_SIZE - 2 if is_lane_end else CELL_SIZE, 6))


def _draw_sprite(surface: pygame.Surface, sprite: pygame.Surface, column: float, row: float) -> None:
    center = round((column + 0.5) * CELL_SIZE), round(STATUS_BAR_HEIGHT + (row + 0.5) * CELL_SIZE)
    surface.blit(sprite, sprite.get_rect(center=center))


def _draw_polygon(canvas: pygame.Surface, color: Color, radii: np.ndarray) -> None:
    """Draw a polygon with vertices at equal angles around the center of `canvas`, at the distances `radii`."""
    (x, y), angle = canvas.get_rect().center, 2 * math.pi / len(radii)
    vertices = [(x + radius * math.cos(i * angle), y + radius * math.sin(i * angle)) for i, radius in enumerate(radii)]
    pygame.draw.polygon(canvas, color, vertices)


@cache
def _get_rock_sprite(color: Color, shape_seed: int, highlighted: bool) -> pygame.Surface:
    canvas = make_sprite_canvas(26, 26, color)
    center, rng = canvas.get_rect().center, np.random.default_rng(shape_seed)
    _draw_polygon(canvas, color, rng.uniform(22, 33, 9))
    for crater_center in center + rng.uniform(-12, 12, (3, 2)):
        pygame.draw.circle(canvas, [channel * 2 // 3 for channel in color], crater_center, 5)
    if highlighted:
        pygame.draw.circle(canvas, HIGHLIGHT_COLOR, center, 48, width=5)
    return downsample(canvas)


@cache
def _get_trail_sprite(color: Color, dot: int) -> pygame.Surface:
    canvas = make_sprite_canvas(10, 10, color)
    intensity = 1 - dot / (_TRAIL_DOT_COUNT + 2)
    pygame.draw.circle(canvas, (*color, int(130 * intensity)), canvas.get_rect().center, 18 * intensity)
    return downsample(canvas)


@cache
def _get_explosion_sprite() -> pygame.Surface:
    canvas = make_sprite_canvas(60, 60, ALERT_COLOR)
    for color, scale in ((ALERT_COLOR, 1.0), (FAST_ROCK_COLOR, 0.66), (HIGHLIGHT_COLOR, 0.36)):
        _draw_polygon(canvas, color, scale * np.tile([115, 48, 88, 52], 5))
    return downsample(canvas)


def render_observation(view: View, observation: np.ndarray, settings: DodgeSettings) -> ObservationImage | None:
    """Render an observation of `view` for `--explain`, or return None if the view has no specific rendering.

    docs/environments.md and docs/hierarchy.md give the layout of each observation.
    """
    paddle = observation[0]
    match view.name:
        case "flat" | "flat_manager":
            surface = _render_field(settings, paddle, _decode_all_rocks(observation, settings))
            caption = "The position and velocity of every rock."
        case "full":
            surface = _render_field(settings, paddle, _decode_all_rocks(observation, settings), observation[-4])
            caption = "Every rock. The yellow outline is the subgoal."
        case "reach":
            surface = _render_field(settings, paddle, (), observation[1])
            rock_count = observation[5] * MAX_DANGER_COUNT
            caption = f"Only the number of nearby rocks: {rock_count:.0f}. The yellow outline is the subgoal."
        case "compact":
            rocks = _decode_lowest_rocks(observation[6:], paddle, settings)
            surface = _render_field(settings, paddle, rocks, observation[1])
            caption = "The three lowest rocks. The yellow outline is the subgoal."
        case "goal":
            rocks = _decode_lowest_rocks(view.split(observation)["observation"][2:], paddle, settings)
            surface = _render_field(settings, paddle, rocks, view.split(observation)["desired_goal"][0])
            caption = "The three lowest rocks. The yellow outline is the desired goal."
        case "nearby":
            surface = _render_field(settings, paddle, _decode_lowest_rocks(observation[2:], paddle, settings))
            caption = "The three lowest rocks."
        case "landing":
            surface = _render_landing_map(view, observation[1:])
            caption = "Orange cells are predicted collisions or walls. Higher rows are later steps."
        case "landing_worker":
            surface = _render_landing_map(view, observation[1:-2])
            offset = _decode_position(observation[-2], settings)
            direction = "left" if offset < 0 else "right"
            caption = f"Orange cells are predicted collisions. The subgoal is {abs(offset):.0f} to the {direction}."
        case "manager":
            surface = _render_lane_features(observation[: 3 * NUM_LANES].reshape(3, NUM_LANES))
            caption = "Rows: time to impact, its mean with the adjacent lanes, and the action mask. Brighter is safer."
        case _:
            return None
    return ObservationImage(surface, caption)


def _decode_position(normalized_position: float, settings: DodgeSettings) -> float:
    return normalized_position * (GRID_SIZE - settings.paddle_width)


def _decode_all_rocks(observation: np.ndarray, settings: DodgeSettings) -> list[_Rock]:
    rocks = observation[1:FLAT_SIZE].reshape(-1, 4) * (LAST_CELL, LAST_CELL, settings.max_drift, max(settings.speeds))
    return [(column, row, drift, round(speed)) for column, row, drift, speed in rocks if speed]


def _decode_lowest_rocks(values: np.ndarray, paddle: float, settings: DodgeSettings) -> list[_Rock]:
    """Decode rocks whose positions are relative to the paddle. `values` omits the drift, so it is returned as 0."""
    paddle_center = _decode_position(paddle, settings) + (settings.paddle_width - 1) / 2
    rocks = values.reshape(-1, 3) * (LAST_CELL, LAST_CELL, max(settings.speeds))
    return [(paddle_center + dx, LAST_CELL - dy, 0, round(speed)) for dx, dy, speed in rocks if speed]


def _render_field(
    settings: DodgeSettings, paddle: float, rocks: Iterable[_Rock], subgoal: float | None = None
) -> pygame.Surface:
    """Render a schematic field. `paddle` and `subgoal` are positions normalized to the range 0 to 1."""
    scale = _OBSERVATION_CELL_SIZE
    surface = make_surface(GRID_SIZE * scale, GRID_SIZE * scale, FIELD_COLOR)
    top, width = LAST_CELL * scale, settings.paddle_width * scale
    surface.fill(PADDLE_COLOR, (round(_decode_position(paddle, settings)) * scale, top, width, scale))
    if subgoal is not None:
        left = round(_decode_position(subgoal, settings)) * scale
        pygame.draw.rect(surface, HIGHLIGHT_COLOR, (left - 2, top - 3, width + 4, scale + 3), width=1)
    for column, row, drift, speed in rocks:
        center, color = pygame.Vector2(column + 0.5, row + 0.5) * scale, _get_rock_color(speed, settings.speeds)
        pygame.draw.aaline(surface, color, center, center + pygame.Vector2(drift, speed) * _VELOCITY_LINE_STEPS * scale)
        pygame.draw.circle(surface, color, center, scale * 2 // 3)
    return surface


def _render_landing_map(view: View, flags: np.ndarray) -> pygame.Surface:
    """Render collision `flags` with the next step in the lowest row, above an extra row that shows the paddle."""
    rows = flags.reshape(view.options["steps"], -1)[::-1]
    surface = render_heatmap(np.vstack([rows, np.zeros(rows.shape[1])]), FAST_ROCK_COLOR)
    cell_size = surface.get_width() // rows.shape[1]
    surface.fill(PADDLE_COLOR, (view.options["reach"] * cell_size, len(rows) * cell_size, cell_size, cell_size))
    return surface


def _render_lane_features(features: np.ndarray) -> pygame.Surface:
    """Render one row per feature and one numbered column per lane."""
    heatmap = render_heatmap(features)
    width, height = heatmap.get_size()
    surface, cell_size = make_surface(width, height + 16), width // NUM_LANES
    surface.blit(heatmap, (0, 0))
    for lane in range(NUM_LANES):
        draw_text(surface, str(lane), MUTED_COLOR, 17, midtop=(lane * cell_size + cell_size // 2, height + 3))
    return surface
