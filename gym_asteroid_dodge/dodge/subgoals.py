"""Lanes, subgoals, and the dynamics and rewards of the worker tasks.

A subgoal is a target lane with a deadline. It is either *chosen*, by `set_subgoal` or a manager, or random. Random
subgoals follow each other at a fixed interval from the deadline of the last chosen one, and depend only on the seed and
the time. An observation function can therefore compute the subgoal without writing to the state, and subgoals add no
cost to a task that does not observe them.
"""

from functools import cache
from typing import Any

import numpy as np

from gym_asteroid_dodge.core import simd
from gym_asteroid_dodge.core.compiling import Record, inline
from gym_asteroid_dodge.core.kernels import compose_stages
from gym_asteroid_dodge.core.rng import Stream, below, draw
from gym_asteroid_dodge.dodge import rules
from gym_asteroid_dodge.dodge.rocks import GRID_SIZE
from gym_asteroid_dodge.dodge.rules import COLLISION_REWARD, get_max_position, has_collided, predict_collision

NUM_LANES = 12
ALL_LANES_MASK = (1 << NUM_LANES) - 1
REGION_REWARD, DISTANCE_PENALTY = 0.1, 0.05

# Intervals between random subgoals
DEFAULT_INTERVAL = 16  # K in the paper
NO_RANDOM_SUBGOALS = 0  # an expired subgoal stays until another is chosen
INTERVAL_FROM_SETTINGS = -1  # use `state.settings.random_interval`

STATE_FIELDS = [
    # The last chosen subgoal or, in a worker task, the current one
    ("target", "i2"),
    ("duration", "i2"),  # in environment steps
    ("has_pending_subgoal", "?"),  # whether it was set after the episode ended, so that autoreset must keep it
    ("deadline", "i8"),  # the value of `t` at which it expires
    # The last chosen subgoal
    ("chosen_deadline", "i8"),
    ("chosen_target", "i2"),
    ("chosen_duration", "i2"),
    ("legal_lanes", "i2"),  # the action mask of the manager's last decision, as a bitmask
]


@inline
def get_lane(position: Any, position_count: Any) -> Any:
    return np.int32(np.uint32(position * NUM_LANES) // np.uint32(position_count))


@inline
def get_lane_center(lane: Any, position_count: Any) -> Any:
    return np.int32(np.uint32((2 * lane + 1) * position_count) // np.uint32(2 * NUM_LANES))


# Tables of `get_lane` and `get_lane_center` with a row per `paddle_width`, because a lookup is faster than a division.
# A row of the second fills one vector, so it has more entries than there are lanes.
_POSITION_COUNTS = GRID_SIZE + 1 - np.arange(GRID_SIZE)[:, np.newaxis]
_LANE_BY_POSITION = get_lane(np.arange(GRID_SIZE), _POSITION_COUNTS).astype(np.int16)
_POSITION_BY_LANE = get_lane_center(np.arange(simd.INT_VECTOR_SIZE), _POSITION_COUNTS).astype(np.int16)


@inline
def is_near(lane: Any, target: Any) -> Any:
    """Return whether `lane` is in the region of `target`, which also includes the two adjacent lanes."""
    return abs(lane - target) <= 1


@cache
def get_region_positions(lane: int, paddle_width: int) -> tuple[int, ...]:
    """Return the paddle positions in the region of `lane`. A very wide paddle may have none."""
    position_count = GRID_SIZE + 1 - paddle_width
    return tuple(position for position in range(position_count) if is_near(get_lane(position, position_count), lane))


@inline
def get_paddle_lane(state: Record) -> int:
    return _LANE_BY_POSITION[np.uint16(state.settings.paddle_width), np.uint16(state.paddle)]


@inline
def get_lane_position(state: Record, lane: Any) -> int:
    """Return the paddle position at the center of `lane`."""
    return _POSITION_BY_LANE[np.uint16(state.settings.paddle_width), np.uint16(lane)]


@inline
def get_lane_positions(state: Record) -> simd.IntVector:
    """Return a vector that starts with `get_lane_position` of each lane."""
    return simd.load_ints(_POSITION_BY_LANE[np.uint16(state.settings.paddle_width)])


@inline
def is_in_region(state: Record, target: int) -> bool:
    return is_near(get_paddle_lane(state), target)


@inline
def set_subgoal(state: Record, lane: int, duration: int) -> None:
    state.target = state.chosen_target = lane
    state.deadline = state.chosen_deadline = state.t + duration
    state.duration = state.chosen_duration = duration
    state.has_pending_subgoal = False


@inline
def sample_lane(state: Record, t: int) -> int:
    """Return the target of the random subgoal that starts at time `t`."""
    return below(draw(state, Stream.SUBGOAL, t), NUM_LANES)


@inline
def get_subgoal(state: Record, interval: int) -> tuple[int, int, int]:
    """Return the current subgoal's target, remaining steps and duration, if random subgoals last `interval` steps."""
    if interval == INTERVAL_FROM_SETTINGS:
        interval = state.settings.random_interval
    if interval == NO_RANDOM_SUBGOALS:
        return state.chosen_target, max(state.chosen_deadline - state.t, 0), max(state.chosen_duration, 1)
    if state.t < state.deadline and (state.duration == interval or state.t < state.chosen_deadline):
        return state.target, state.deadline - state.t, state.duration
    elapsed = (state.t - state.chosen_deadline) % interval
    return sample_lane(state, state.t - elapsed), interval - elapsed, interval


@inline
def refresh_subgoal(state: Record) -> None:
    """Store the current random subgoal if the stored subgoal has expired."""
    if state.t >= state.deadline:
        state.target, remaining, state.duration = get_subgoal(state, INTERVAL_FROM_SETTINGS)
        state.deadline = state.t + remaining


@inline
def get_reachable_lanes(state: Record) -> int:
    """Return a bitmask of the lanes to which the paddle can move directly without a collision."""
    left, right = -1, GRID_SIZE  # on each side, the nearest position at which the moving paddle would collide
    for slot in range(state.rocks.count):
        steps, first, last = predict_collision(state, slot)
        if first <= state.paddle - steps <= last:
            left = max(left, state.paddle - steps)
        if first <= state.paddle + steps <= last:
            right = min(right, state.paddle + steps)
    positions = get_lane_positions(state)
    mask = simd.to_bitmask((left < positions) & (positions < right)) & ALL_LANES_MASK
    return mask | (1 << get_paddle_lane(state))


@inline
def assign_lane(state: Record, lane: int, duration: int, use_mask: bool) -> None:
    """Set the subgoal to the legal lane that is nearest to `lane`, preferring the lower one on a tie."""
    state.legal_lanes = get_reachable_lanes(state) if use_mask else ALL_LANES_MASK
    for distance in range(NUM_LANES):
        for candidate in (lane - distance, lane + distance):
            if candidate >= 0 and state.legal_lanes >> candidate & 1:
                set_subgoal(state, candidate, duration)
                return


@inline
def reset_env(state: Record) -> None:
    """Start an episode with the pending subgoal, or else with an expired subgoal in the paddle's lane."""
    rules.reset_env(state)
    if state.has_pending_subgoal:
        set_subgoal(state, state.chosen_target, state.chosen_duration)
    else:
        set_subgoal(state, get_paddle_lane(state), 0)
    state.legal_lanes = ALL_LANES_MASK


@inline
def reset_worker_task(state: Record) -> None:
    reset_env(state)
    refresh_subgoal(state)


@inline
def reset_goal_task(state: Record) -> None:
    reset_env(state)
    if state.chosen_duration == 0:  # no subgoal was pending
        set_subgoal(state, sample_lane(state, 0), 0)


@inline
def _move_objects(state: Record, action: int) -> tuple[bool, bool]:
    refresh_subgoal(state)  # a state that was saved in a task without subgoals does not store the random one
    return rules.move_objects(state, action)


@compose_stages(_move_objects, rules.resolve_landings, rules.spawn_rock)
def step_reach_worker(state: Record, action: int) -> tuple[float, bool]:
    reward = compute_reach_reward(state)
    refresh_subgoal(state)
    return reward, has_collided(state)


@compose_stages(_move_objects, rules.resolve_landings, rules.spawn_rock)
def step_survival_worker(state: Record, action: int) -> tuple[float, bool]:
    reward = compute_survival_reward(state, state.settings.subgoal_bonus)
    refresh_subgoal(state)
    return reward, has_collided(state)


@inline
def compute_goal_reward(in_region: Any, distance: Any, collided: Any) -> Any:
    """Return the reach worker's reward, for scalars or arrays. `distance` is a fraction of the paddle's range."""
    return in_region * REGION_REWARD - (1 - in_region) * DISTANCE_PENALTY * distance + collided * COLLISION_REWARD


@inline
def compute_reach_reward(state: Record) -> float:
    distance = abs(get_lane_position(state, state.target) - state.paddle) / get_max_position(state)
    return compute_goal_reward(is_in_region(state, state.target), distance, has_collided(state))


@inline
def compute_survival_reward(state: Record, bonus: float) -> float:
    return rules.compute_reward(state) + bonus * (is_in_region(state, state.target) & (not has_collided(state)))


# The worker rewards as observation functions that write `(reward, terminated)`, for joint training under a manager.


@inline
def observe_reach_reward(state: Record, params: Record, out: np.ndarray) -> None:
    out[0], out[1] = compute_reach_reward(state), has_collided(state)


@inline
def observe_survival_reward(state: Record, params: Record, out: np.ndarray) -> None:
    out[0], out[1] = compute_survival_reward(state, params.subgoal_bonus), has_collided(state)
