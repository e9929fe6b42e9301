"""An exact planner over the visible rocks. A set of paddle positions is a bitmask."""

import numpy as np

from gym_asteroid_dodge.core.checks import check_int
from gym_asteroid_dodge.core.compiling import Record, inline
from gym_asteroid_dodge.core.views import View, make_integer_box
from gym_asteroid_dodge.dodge.rocks import LAST_CELL
from gym_asteroid_dodge.dodge.rules import get_max_position, predict_collision

MAX_LOOK_AHEAD = LAST_CELL + 1  # every visible rock lands within this many steps
NO_ACTION = -1


def make_planner_view(look_ahead: int = MAX_LOOK_AHEAD) -> View:
    look_ahead = check_int("look_ahead", look_ahead, 1, MAX_LOOK_AHEAD)
    return View(plan_action, make_integer_box(1 + look_ahead), {"look_ahead": look_ahead})


@inline
def plan_action(state: Record, params: Record, out: np.ndarray) -> None:
    """Write the action that survives longest to `out[0]`. The rest of `out` is scratch space."""
    mark_collisions(state, params.look_ahead, out)
    out[0] = find_safest_action(state, out, params.look_ahead)


@inline
def mark_collisions(state: Record, look_ahead: int, collisions: np.ndarray) -> None:
    """Set `collisions[step]` to the positions at which the paddle would collide `step` steps from now."""
    for step in range(len(collisions)):
        collisions[step] = 0
    for slot in range(state.rocks.count):
        steps, first, last = predict_collision(state, slot)
        if steps <= look_ahead:
            collisions[steps] |= (2 << last) - (1 << max(first, 0))


@inline
def find_safest_action(state: Record, collisions: np.ndarray, look_ahead: int, action_repeat: int = 1) -> int:
    """Return an action that avoids `collisions` for `look_ahead` steps, or else for as many steps as possible."""
    toward_center = 1 if 2 * state.paddle < get_max_position(state) else -1
    action = NO_ACTION
    for horizon in range(look_ahead, -1, -1):
        action = find_safe_action(state, collisions, horizon, (0, toward_center, -toward_center), action_repeat)
        if action != NO_ACTION:
            break
    return action


@inline
def find_safe_action(
    state: Record, collisions: np.ndarray, horizon: int, moves: tuple[int, ...], action_repeat: int
) -> int:
    """Return the action for the first of `moves` that can avoid `collisions` for `horizon` steps, or `NO_ACTION`."""
    last_position = np.int64(1) << get_max_position(state)
    all_positions = 2 * last_position - 1
    left = stay = right = all_positions  # by backward induction, the positions from which each move is safe
    repeats_left = (horizon - 1) % action_repeat + 1
    for step in range(horizon, 0, -1):
        if repeats_left == 0:  # a new move can be selected after this step
            left = stay = right = left | stay | right
            repeats_left = action_repeat
        left, stay, right = left & ~collisions[step], stay & ~collisions[step], right & ~collisions[step]
        left = (left << 1 | left & 1) & all_positions
        right = right >> 1 | right & last_position
        repeats_left -= 1
    for move in moves:
        safe_positions = left if move < 0 else right if move > 0 else stay
        if safe_positions >> state.paddle & 1:
            return move + 1
    return NO_ACTION
