"""The environment definition of the Route."""

from typing import Any

import numpy as np

from gym_asteroid_dodge.core.checks import check_int
from gym_asteroid_dodge.core.compiling import Record, inline
from gym_asteroid_dodge.core.game import Game, Measure, Task, lazy_import
from gym_asteroid_dodge.core.views import RenderOverlay, View, make_integer_box, make_random_policy
from gym_asteroid_dodge.dodge import game as dodge
from gym_asteroid_dodge.dodge import managers, planner, states
from gym_asteroid_dodge.dodge.planner import MAX_LOOK_AHEAD, NO_ACTION
from gym_asteroid_dodge.dodge.route import rules, views
from gym_asteroid_dodge.dodge.route.ids import IDS
from gym_asteroid_dodge.dodge.route.rules import CHECK_INTERVAL, RouteManagerSettings, RouteSettings, get_next_stop
from gym_asteroid_dodge.dodge.rules import get_max_position, has_collided
from gym_asteroid_dodge.dodge.subgoals import get_lane, get_lane_position, is_near


def save_state(state: np.void) -> dict[str, Any]:
    return states.save_state(state) | {"leg": int(state["leg"]), "routes": int(state["routes"])}


def restore_state(state: np.void, saved: dict[str, Any], settings: RouteSettings) -> None:
    states.restore_state(state, saved, settings)
    check_count, state["clock"] = divmod(saved["t"], CHECK_INTERVAL)
    state["leg"] = check_int("leg", saved["leg"], 0, settings.stops - 1)
    state["routes"] = check_int("routes", saved["routes"], 0, check_count)


def make_route_planner() -> View:
    return View(plan_route, make_integer_box(1 + MAX_LOOK_AHEAD), {"look_ahead": MAX_LOOK_AHEAD})


@inline
def plan_route(state: Record, params: Record, out: np.ndarray) -> None:
    """Write to `out[0]` an action that reaches the next stop safely or, if none does, the one that survives longest.

    `out[n]` is scratch space: a bitmask of the paddle positions to avoid `n` steps ahead.
    """
    planner.mark_collisions(state, params.look_ahead, out)
    position_count, stop_lane = get_max_position(state) + 1, get_next_stop(state)
    steps_to_check = CHECK_INTERVAL - state.clock
    collisions_at_check = out[steps_to_check]
    for position in range(position_count):  # missing the stop counts as a collision
        out[steps_to_check] |= (not is_near(get_lane(position, position_count), stop_lane)) << position
    preferred_moves = np.sign(get_lane_position(state, stop_lane) - state.paddle), 0, 1, -1
    out[0] = planner.find_safe_action(state, out, params.look_ahead, preferred_moves, state.settings.action_repeat)
    if out[0] == NO_ACTION:
        out[steps_to_check] = collisions_at_check
        out[0] = planner.find_safest_action(state, out, params.look_ahead, state.settings.action_repeat)


@inline
def _update_metrics(metrics: Record, state: Record, subgoal: int) -> None:
    metrics.length, metrics.collision, metrics.routes = state.t, has_collided(state), state.routes


def make_manager_task(game: Game, worker_observation: Any = "landing_worker", **kwargs: Any) -> Task:
    return managers.make_task_from_settings(game, RouteManagerSettings, "route_manager", worker_observation, kwargs)


def _render_text(state: np.void, overlay: RenderOverlay | None) -> str:
    settings = state["settings"]
    progress = f"leg {state['leg']} of {settings['stops']}, clock {state['clock']}, routes {state['routes']}\n"
    route = f"route {settings['route'][: settings['stops']].tolist()}\n" if settings["show_route"] else ""
    return dodge.render_text(state, overlay) + progress + route


GAME = Game(
    ids=IDS,
    state=[*dodge.GAME.state, *rules.STATE_FIELDS],
    settings=RouteSettings,
    begin=rules.reset_env,
    advance=rules.step_env,
    views=views.VIEWS,
    measures={"routes": Measure("Routes", np.int64, ".2f"), "collision": dodge.GAME.measures["collision"]},
    count=_update_metrics,
    score="routes",
    read=views.decode_route,
    scripted={"route-random": make_random_policy, "route-planner": make_route_planner},
    hierarchy=dodge.HIERARCHY._replace(make_task=make_manager_task),
    save=save_state,
    restore=restore_state,
    draw=lazy_import("gym_asteroid_dodge.dodge.route.drawing:render_frame"),
    draw_view=lazy_import("gym_asteroid_dodge.dodge.route.drawing:render_observation"),
    draw_text=_render_text,
)
