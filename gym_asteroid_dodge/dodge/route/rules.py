"""The settings and dynamics of the Route."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from gym_asteroid_dodge.core.checks import check_bool, check_choice, check_int
from gym_asteroid_dodge.core.compiling import Record, inline
from gym_asteroid_dodge.core.kernels import compose_stages
from gym_asteroid_dodge.core.rng import below, get_random_bits
from gym_asteroid_dodge.dodge import rules, subgoals
from gym_asteroid_dodge.dodge.rules import COLLISION_REWARD, SPARSE
from gym_asteroid_dodge.dodge.settings import DodgeSettings, ManagerSettings
from gym_asteroid_dodge.dodge.subgoals import get_region_positions

MAX_STOPS = 12
CHECK_INTERVAL = 32  # in steps; a power of two, so that the clock is a bitwise AND
START_LANE = 5
# For each `route_distribution`, the lanes of its stops, and their minimum distance from the previous stop or the start.
DISTRIBUTIONS = {"alternating": (range(2, 10), 4), "uniform": (range(1, 11, 3), 2)}
MAX_ACTION_REPEAT = 8  # with more, the paddle could not end an action in the region of some stops
# The reward modes. A trainable worker's reward comes from `rules.compute_reward`, which treats both as sparse.
REWARD_PER_ROUTE, REWARD_PER_STOP = SPARSE, SPARSE + 1

STATE_FIELDS = [
    ("clock", "i1"),  # steps since the last check
    ("leg", "i1"),  # consecutive stops reached
    ("routes", "i8"),  # routes completed in this episode
]


@dataclass(frozen=True)
class RouteSettings(DodgeSettings):
    reward: str = "routes"
    stops: int = 7
    route_seed: int = 0
    action_repeat: int = 1
    show_route: bool = False
    route_distribution: str = "alternating"

    rewards: ClassVar[dict[str, int]] = {"routes": REWARD_PER_ROUTE, "stops": REWARD_PER_STOP}
    training_only: ClassVar[tuple[str, ...]] = ("reward", "action_repeat")
    render_only: ClassVar[tuple[str, ...]] = ("show_route",)
    memorized: ClassVar[tuple[str, ...]] = ("stops", "route_seed", "route_distribution")

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(
            stops=check_int("stops", self.stops, 1, MAX_STOPS),
            route_seed=check_int("route_seed", self.route_seed, 0, 2**63 - 1),
            action_repeat=check_int("action_repeat", self.action_repeat, 1, MAX_ACTION_REPEAT),
            show_route=check_bool("show_route", self.show_route),
            route_distribution=check_choice("route_distribution", self.route_distribution, DISTRIBUTIONS),
        )
        for lane in self.route:
            if not get_region_positions(lane, self.paddle_width):
                raise ValueError(
                    f"paddle_width must be small enough to reach the stop in lane {lane}, got {self.paddle_width}"
                )

    @property
    def route(self) -> tuple[int, ...]:
        return _generate_route(self.route_seed, self.route_distribution)[: self.stops]

    @property
    def frames_per_step(self) -> int:
        return self.action_repeat

    def encode(self) -> dict[str, Any]:
        return super().encode() | {
            "stops": np.int8(self.stops),
            "route_seed": np.int64(self.route_seed),
            "action_repeat": np.int8(self.action_repeat),
            "route": np.array(_generate_route(self.route_seed, self.route_distribution), np.int8),
            "route_distribution": np.int8([*DISTRIBUTIONS].index(self.route_distribution)),
        }

    @classmethod
    def decode(cls, record: np.void) -> dict[str, Any]:
        return super().decode(record) | {"route_distribution": [*DISTRIBUTIONS][record["route_distribution"]]}


@dataclass(frozen=True)
class RouteManagerSettings(ManagerSettings, RouteSettings):
    reward: str = "routes"
    mask: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mask:
            raise ValueError("mask must be False because the Route's manager does not observe rocks, got True")


@lru_cache(maxsize=1024)
def _generate_route(seed: int, distribution: str) -> tuple[int, ...]:
    """Return the lanes of `MAX_STOPS` stops. A shorter route with the same `seed` is a prefix of them."""
    lanes, (stop_lanes, min_distance) = [START_LANE], DISTRIBUTIONS[distribution]
    for stop in range(MAX_STOPS):
        candidates = [lane for lane in stop_lanes if abs(lane - lanes[-1]) >= min_distance]
        with np.errstate(over="ignore"):
            lanes.append(candidates[below(get_random_bits(np.uint64(seed), stop), len(candidates))])
    return tuple(lanes[1:])


@inline
def reset_env(state: Record) -> None:
    subgoals.reset_env(state)
    state.clock = state.leg = state.routes = 0


@compose_stages(rules.move_objects, rules.resolve_landings, rules.spawn_rock)
def step_env(state: Record, action: int) -> tuple[float, bool]:
    """Apply `action` for `action_repeat` environment steps, and return the total reward and whether a rock collided."""
    total_reward = 0.0
    for repeat in range(state.settings.action_repeat):
        if repeat:  # the stages have already run the first step
            rules.step_env(state, action)
        state.clock = state.t & (CHECK_INTERVAL - 1)
        if rules.has_collided(state):
            return total_reward + COLLISION_REWARD, True
        if state.clock == 0:
            total_reward += _update_leg(state)
    return total_reward, False


@inline
def _update_leg(state: Record) -> bool:
    """Increment the leg if the paddle is at the next stop, or else reset it. Return whether this earns a reward."""
    if not subgoals.is_in_region(state, get_next_stop(state)):
        state.leg = 0
        return False
    state.leg += 1
    if state.leg < state.settings.stops:
        return state.settings.reward == REWARD_PER_STOP
    state.leg, state.routes = 0, state.routes + 1
    return True


@inline
def get_next_stop(state: Record) -> int:
    """Return the lane of the next stop."""
    return state.settings.route[state.leg]
