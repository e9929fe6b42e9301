"""Conversion of a state record to and from the dictionary of `get_state` and `set_state`."""

from typing import Any

import numpy as np

from gym_asteroid_dodge.core.checks import check_int
from gym_asteroid_dodge.core.engine import MAX_COUNTER
from gym_asteroid_dodge.dodge.rocks import GRID_SIZE, LAST_CELL, NUM_SLOTS, ROCK_FIELDS, UNITS_PER_CELL
from gym_asteroid_dodge.dodge.rules import NO_IMPACT
from gym_asteroid_dodge.dodge.settings import MAX_INTERVAL, DodgeSettings, to_fixed_point
from gym_asteroid_dodge.dodge.subgoals import ALL_LANES_MASK, NUM_LANES

_SUBGOAL_KEYS = ("target", "deadline", "duration", "chosen_target", "chosen_deadline", "chosen_duration")


def save_state(state: np.void) -> dict[str, Any]:
    """Return `state` as JSON-serializable values, with columns in cells."""
    *rock_arrays, rock_count = state["rocks"].item()
    rocks = zip(*(array[:rock_count].tolist() for array in rock_arrays), strict=True)
    return {
        "t": int(state["t"]),
        "paddle": int(state["paddle"]),
        "rocks": [
            {"col": col / UNITS_PER_CELL, "row": row, "drift": drift / UNITS_PER_CELL, "speed": speed}
            for col, row, drift, speed in rocks
        ],
        "impact": None if state["impact"] == NO_IMPACT else int(state["impact"]) / UNITS_PER_CELL,
        **{key: int(state[key]) for key in _SUBGOAL_KEYS},
    }


def restore_state(state: np.void, saved: dict[str, Any], settings: DodgeSettings) -> None:
    """Write `saved` to `state`. Raise ValueError for a value that is impossible with `settings`."""
    state["t"] = t = check_int("t", saved["t"], 0, MAX_COUNTER)
    state["spawn_countdown"] = settings.spawn_interval - t % settings.spawn_interval
    state["paddle"] = check_int("paddle", saved["paddle"], 0, GRID_SIZE - settings.paddle_width)
    state["previous_paddle"] = state["paddle"]
    state["impact"] = NO_IMPACT if saved["impact"] is None else to_fixed_point("impact", saved["impact"], 0, LAST_CELL)
    _restore_subgoal(state, _upgrade_format_1(state, saved) if saved["format"] == 1 else saved, t)
    _restore_rocks(state, saved["rocks"], settings)


def _restore_subgoal(state: np.void, saved: dict[str, Any], t: int) -> None:
    duration = check_int("duration", saved["duration"], 0, MAX_INTERVAL)
    deadline = check_int("deadline", saved["deadline"], 0, t + duration)
    chosen_duration = check_int("chosen_duration", saved["chosen_duration"], 0, MAX_INTERVAL)
    chosen_deadline = check_int("chosen_deadline", saved["chosen_deadline"], 0, min(deadline, t + chosen_duration))
    state["duration"], state["deadline"] = duration, deadline
    state["chosen_duration"], state["chosen_deadline"] = chosen_duration, chosen_deadline
    for key in ("target", "chosen_target"):
        state[key] = check_int(key, saved[key], 0, NUM_LANES - 1)
    state["legal_lanes"] = ALL_LANES_MASK
    state["has_pending_subgoal"] = saved["ended"] and chosen_duration > 0 and chosen_deadline - chosen_duration == t


def _restore_rocks(state: np.void, rocks: list[dict[str, Any]], settings: DodgeSettings) -> None:
    rock_count = check_int("the number of rocks", len(rocks), 0, settings.max_rocks)
    values = np.zeros((NUM_SLOTS, len(ROCK_FIELDS)), np.int16)
    for slot, rock in enumerate(rocks):
        if check_int("a rock's speed", rock["speed"], 1) not in settings.speeds:
            raise ValueError(f"a rock's speed must be one of {settings.speeds}, got {rock['speed']}")
        values[slot] = (
            to_fixed_point("a rock's col", rock["col"], 0, LAST_CELL),
            check_int("a rock's row", rock["row"], 0, LAST_CELL - 1),
            to_fixed_point("a rock's drift", rock["drift"], -settings.max_drift, settings.max_drift),
            rock["speed"],
        )
    state["rocks"] = (*values.T, rock_count)


def _upgrade_format_1(state: np.void, saved: dict[str, Any]) -> dict[str, Any]:
    """Return `saved` in the current format. Format 1 has a single subgoal, whose duration is always `interval`."""
    remaining = check_int("deadline", saved["deadline"], 0) - saved["t"]
    duration = max(int(state["settings"]["interval"]), remaining)
    chosen = {"chosen_target": saved["target"], "chosen_deadline": saved["deadline"], "chosen_duration": duration}
    return saved | chosen | {"duration": duration}
