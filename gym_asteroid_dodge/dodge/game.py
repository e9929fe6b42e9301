"""The environment definition of Asteroid Dodge."""

import numpy as np

from gym_asteroid_dodge.core.compiling import Record, inline
from gym_asteroid_dodge.core.game import Game, Hierarchy, Measure, TaskVariant, lazy_import
from gym_asteroid_dodge.core.views import RenderOverlay, make_random_policy, make_stay_policy
from gym_asteroid_dodge.dodge import managers, rules, states, subgoals, views
from gym_asteroid_dodge.dodge.ids import IDS
from gym_asteroid_dodge.dodge.planner import make_planner_view
from gym_asteroid_dodge.dodge.rocks import GRID_SIZE, LAST_CELL
from gym_asteroid_dodge.dodge.rules import get_max_position, has_collided
from gym_asteroid_dodge.dodge.settings import DodgeSettings, GoalSettings, ReachWorkerSettings, SurvivalWorkerSettings
from gym_asteroid_dodge.dodge.subgoals import get_lane, get_paddle_lane, get_region_positions, is_in_region

METRICS = {
    "collision": Measure("Collision", bool, ".0%", failure=True),
    "cross_lane": Measure("Cross-lane", np.int64, ",.0f", needs="every step"),
    "in_region": Measure("In region", float, ".0%", per_step=True, needs="a subgoal"),
}


@inline
def update_metrics(metrics: Record, state: Record, subgoal: int) -> None:
    metrics.length = state.t  # in environment steps, also in a manager task
    metrics.collision = has_collided(state)
    metrics.cross_lane += abs(get_paddle_lane(state) - get_lane(state.previous_paddle, get_max_position(state) + 1))
    metrics.in_region += is_in_region(state, subgoal)


def _make_summary(median_length: int, *columns: tuple[float, float]) -> dict[str, float]:
    """Return an evaluation summary from a `(mean, standard error)` pair for each column of the paper's table."""
    summary: dict[str, float] = {"median_length": median_length}
    for name, pair in zip(("length", "reward", "collision", "cross_lane", "in_region"), columns, strict=False):
        summary[name], summary[f"{name}_se"] = pair
    return summary


# Table 5 of Estrada, "Stay In Your Lane!", with the median lengths from its text
PAPER_RESULTS = {
    "flat": _make_summary(314, (420, 56), (3.91, 0.68), (1.0, 0.0), (163, 24)),
    "hrl-reach": _make_summary(114, (143, 17), (-0.05, 0.16), (1.0, 0.0), (43, 5), (0.58, 0.03)),
    "hrl-full": _make_summary(342, (515, 69), (2.32, 0.57), (0.98, 0.02), (107, 15), (0.27, 0.01)),
    "hrl-compact": _make_summary(969, (1031, 99), (6.22, 0.77), (0.78, 0.06), (280, 27), (0.53, 0.01)),
}


def render_text(state: np.void, overlay: RenderOverlay | None) -> str:
    """Return the `ansi` frame: slow rocks are `o`, fast ones `O`, the paddle `=`, the region `_` and an impact `X`."""
    saved, settings = states.save_state(state), state["settings"]
    width, min_speed = int(settings["paddle_width"]), settings["speeds"][: settings["speed_count"]].min()
    grid = [[" "] * GRID_SIZE for _ in range(GRID_SIZE)]
    if overlay:
        for position in get_region_positions(overlay.subgoal, width):
            grid[LAST_CELL][position : position + width] = "_" * width
    grid[LAST_CELL][saved["paddle"] : saved["paddle"] + width] = "=" * width
    for rock in saved["rocks"]:
        grid[rock["row"]][round(rock["col"])] = "o" if rock["speed"] == min_speed else "O"
    if saved["impact"] is not None:
        grid[LAST_CELL][round(saved["impact"])] = "X"
    border = f"+{'-' * GRID_SIZE}+"
    return "\n".join([f"step {saved['t']}", border, *(f"|{''.join(row)}|" for row in grid), border, ""])


_SURVIVAL_WORKER = TaskVariant(SurvivalWorkerSettings, subgoals.reset_worker_task, subgoals.step_survival_worker)
HIERARCHY = Hierarchy(
    managers.make_task,
    managers.load_worker,
    managers.renew_subgoals,
    managers.OPTION,
    managers.apply_subgoal,
    managers.check_subgoal,
)

GAME = Game(
    ids=IDS,
    state=[*rules.STATE_FIELDS, *subgoals.STATE_FIELDS],
    settings=DodgeSettings,
    begin=subgoals.reset_env,
    advance=rules.step_env,
    views=views.VIEWS,
    variations={
        "reach": TaskVariant(ReachWorkerSettings, subgoals.reset_worker_task, subgoals.step_reach_worker),
        "full": _SURVIVAL_WORKER,
        "compact": _SURVIVAL_WORKER,
        "landing_worker": _SURVIVAL_WORKER,
        "goal": TaskVariant(GoalSettings, subgoals.reset_goal_task, subgoals.step_reach_worker),
    },
    measures=METRICS,
    count=update_metrics,
    score="length",
    read=views.decode_flat,
    scripted={"random": make_random_policy, "stay": make_stay_policy, "planner": make_planner_view},
    hierarchy=HIERARCHY,
    lineup=["random", "stay", *PAPER_RESULTS, "pixels", "tuned", "planner"],
    paper=PAPER_RESULTS,
    save=states.save_state,
    restore=states.restore_state,
    draw=lazy_import("gym_asteroid_dodge.dodge.drawing:render_frame"),
    draw_view=lazy_import("gym_asteroid_dodge.dodge.drawing:render_observation"),
    draw_text=render_text,
)
