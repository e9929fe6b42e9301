"""The environment definition of Paddle Breakout."""

from typing import Any

import numpy as np

from gym_asteroid_dodge.breakout import rules, views
from gym_asteroid_dodge.breakout.ids import IDS
from gym_asteroid_dodge.core.checks import check_int, check_number
from gym_asteroid_dodge.core.compiling import Record, inline
from gym_asteroid_dodge.core.game import Game, Measure, lazy_import
from gym_asteroid_dodge.core.settings import Settings
from gym_asteroid_dodge.core.views import make_random_policy

_BALL_RANGES = {
    "x": (0, rules.MAX_BALL_X),
    "y": (0, rules.MAX_BALL_Y),
    "vx": (-rules.MAX_VX, rules.MAX_VX),
    "vy": (-rules.BALL_SPEED, rules.BALL_SPEED),
}


def save_state(state: np.void) -> dict[str, Any]:
    ball = {name: float(state[name]) for name in _BALL_RANGES}
    return {"paddle": int(state["paddle"]), "ball": ball, "bricks": state["bricks"].tolist()}


def restore_state(state: np.void, saved: dict[str, Any], settings: Settings) -> None:
    state["paddle"] = check_int("paddle", saved["paddle"], 0, rules.MAX_PADDLE_X)
    for name, (low, high) in _BALL_RANGES.items():
        state[name] = check_number(f"ball[{name!r}]", saved["ball"][name], low, high)
    if abs(state["vy"]) < 1:
        raise ValueError(f"ball['vy'] must have a magnitude of at least 1, got {state['vy']}")
    if len(saved["bricks"]) != rules.BRICK_COUNT:
        raise ValueError(f"bricks must have {rules.BRICK_COUNT} flags, got {len(saved['bricks'])}")
    bricks = [check_int(f"bricks[{index}]", flag, 0, 1) for index, flag in enumerate(saved["bricks"])]
    state["bricks"], state["bricks_left"], state["score"] = bricks, sum(bricks), rules.compute_score(sum(bricks))
    if not saved["ended"] and (state["y"] > rules.PADDLE_Y or not any(bricks)):
        raise ValueError("ended must be True if the ball is below the paddle or no bricks remain, got False")


@inline
def _update_metrics(metrics: Record, state: Record, subgoal: int) -> None:
    metrics.length += state.frame_count - 1  # length counts frames, and the evaluation loop has already added one
    metrics.score, metrics.cleared = state.score, state.bricks_left == 0


GAME = Game(
    ids=IDS,
    state=rules.STATE_FIELDS,
    settings=rules.BreakoutSettings,
    begin=rules.reset_env,
    advance=rules.step_env,
    views=views.VIEWS,
    info="score",
    measures={"score": Measure("Score", np.int64), "cleared": Measure("Cleared", bool, ".0%")},
    count=_update_metrics,
    score="score",
    read=views.decode_state,
    scripted={"breakout-random": make_random_policy},
    save=save_state,
    restore=restore_state,
    draw=lazy_import("gym_asteroid_dodge.breakout.drawing:render_frame"),
    steps_per_second=60,
)
