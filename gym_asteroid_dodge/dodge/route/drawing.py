"""Rendering of the Route: Asteroid Dodge's frames with the leg, the clock and, if `show_route` is set, the stops."""

from dataclasses import replace

import numpy as np

from gym_asteroid_dodge.core.rendering import (
    INACTIVE_COLOR,
    MUTED_COLOR,
    STATUS_BAR_HEIGHT,
    TEXT_COLOR,
    Color,
    ObservationImage,
    draw_text,
    get_rounded_rect,
    pygame,
    render_heatmap,
)
from gym_asteroid_dodge.core.views import RenderOverlay, View
from gym_asteroid_dodge.dodge import drawing
from gym_asteroid_dodge.dodge.drawing import CELL_SIZE, FIELD_BOTTOM, WIDTH, get_center_cell_x
from gym_asteroid_dodge.dodge.rocks import GRID_SIZE
from gym_asteroid_dodge.dodge.route.rules import CHECK_INTERVAL, RouteSettings
from gym_asteroid_dodge.dodge.route.views import PROGRESS_SIZE
from gym_asteroid_dodge.dodge.subgoals import get_lane_center, get_region_positions

_ROUTE_COLOR: Color = (255, 208, 92)
_DOT_SIZE, _DOT_SPACING, _LABEL_SPACING = 10, 14, 22
_BASE_VIEWS = {"route": "flat", "route_landing": "landing"}  # the views that these extend with the leg and the clock


def render_frame(state: np.void, phase: float, overlay: RenderOverlay | None) -> pygame.Surface:
    """Render Asteroid Dodge's frame, with the clock as a progress bar and the leg as a row of dots."""
    surface = drawing.render_frame(state, phase, overlay)
    settings, leg = state["settings"], int(state["leg"])
    surface.fill(INACTIVE_COLOR, (0, STATUS_BAR_HEIGHT - 3, WIDTH, 3))
    surface.fill(_ROUTE_COLOR, (0, STATUS_BAR_HEIGHT - 3, WIDTH * int(state["clock"]) // CHECK_INTERVAL, 3))
    for stop in range(settings["stops"]):
        dot = get_rounded_rect(_DOT_SIZE, _DOT_SIZE, _ROUTE_COLOR if stop < leg else INACTIVE_COLOR, _DOT_SIZE // 2)
        surface.blit(dot, (10 + stop * _DOT_SPACING, STATUS_BAR_HEIGHT + 9))
    draw_text(surface, f"routes {state['routes']}", MUTED_COLOR, midright=(WIDTH - 10, STATUS_BAR_HEIGHT + 14))
    if settings["show_route"]:
        _draw_route(surface, settings["route"][: settings["stops"]].tolist(), leg, int(settings["paddle_width"]))
    return surface


def _draw_route(surface: pygame.Surface, route: list[int], leg: int, paddle_width: int) -> None:
    """Draw each stop's number above its lane, and a bracket around the region of the next stop."""
    for stop, lane in enumerate(route):
        x = get_center_cell_x(get_lane_center(lane, GRID_SIZE + 1 - paddle_width), paddle_width) + CELL_SIZE // 2
        color = _ROUTE_COLOR if stop == leg else TEXT_COLOR if stop > leg else MUTED_COLOR
        draw_text(surface, str(stop + 1), color, center=(x, STATUS_BAR_HEIGHT + 40 + stop * _LABEL_SPACING))
    region = get_region_positions(route[leg], paddle_width)
    left, right = get_center_cell_x(region[0], paddle_width), get_center_cell_x(region[-1] + 1, paddle_width)
    top, bottom = FIELD_BOTTOM + 1 - 2 * CELL_SIZE, FIELD_BOTTOM + 1
    pygame.draw.lines(surface, _ROUTE_COLOR, False, [(left, top), (left, bottom), (right, bottom), (right, top)], 2)


def render_observation(view: View, observation: np.ndarray, settings: RouteSettings) -> ObservationImage | None:
    """Render an observation as Asteroid Dodge does, and add the leg and the clock to the caption."""
    if not view.name.startswith("route"):
        return drawing.render_observation(view, observation, settings)
    leg_flags, clock = observation[-PROGRESS_SIZE:-1], observation[-1] * CHECK_INTERVAL
    progress = f"Leg {leg_flags.argmax()}, clock {clock:.0f}."
    if view.name not in _BASE_VIEWS:
        caption = f"{progress} Also includes the paddle position, but no rocks."
        return ObservationImage(render_heatmap(leg_flags[None], _ROUTE_COLOR), caption)
    base_view = replace(view, name=_BASE_VIEWS[view.name])
    image = drawing.render_observation(base_view, observation[:-PROGRESS_SIZE], settings)
    return image and ObservationImage(image.surface, f"{image.caption} {progress}")
