"""Hand-written policies for the `wide` and `route` tracks. They take no training steps.

Both search the Landing observation for a safe path. A set of positions is a bitmask, centered on the paddle.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

STAY = 1
MAX_POSITION, CHECK_INTERVAL = 29, 32
# The paddle positions around lanes 1, 4, 7 and 10. Every stop of a uniform route is in one of these regions.
REGIONS = [range(0, 8), range(8, 15), range(15, 23), range(23, 30)]
START_REGION = 1


def read_collisions(observation: np.ndarray, steps: int, reach: int) -> list[int]:
    """Return, for each future step, the positions at which the paddle would collide."""
    width = 2 * reach + 1
    bits = int.from_bytes(np.packbits(observation[1 : 1 + steps * width] > 0, bitorder="little").tobytes(), "little")
    return [bits >> step * width & (1 << width) - 1 for step in range(steps)]


def find_safe_action(collisions: list[int], reach: int, preferred_move: int) -> int | None:
    """Return an action after which some path avoids all of `collisions`, or None if there is none."""
    safe_positions = all_positions = (2 << 2 * reach) - 1
    for positions in reversed(collisions):
        safe_positions = (safe_positions | safe_positions << 1 | safe_positions >> 1) & all_positions & ~positions
    return next((STAY + move for move in (preferred_move, 0, -1, 1) if safe_positions >> reach + move & 1), None)


def find_safest_action(collisions: list[int], reach: int, preferred_move: int) -> int:
    """Return an action that survives for as many steps as possible."""
    actions = (find_safe_action(collisions[:steps], reach, preferred_move) for steps in range(len(collisions), -1, -1))
    return next(action for action in actions if action is not None)


@dataclass
class WidePolicy:
    """Stays near the center, from which most escapes are possible."""

    env_kwargs: dict[str, Any]

    def __call__(self, observation: np.ndarray) -> int:
        steps, reach = self.env_kwargs["landing_steps"], self.env_kwargs["landing_reach"]
        toward_center = 1 if observation[0] < 0.5 else -1
        return find_safest_action(read_collisions(observation, steps, reach), reach, toward_center)


@dataclass
class RouteMemory:
    """What one episode has revealed about the route."""

    known_regions: list[int] = field(default_factory=list)  # of the first stops
    failure_count: int = 0  # at the first unknown stop
    leg: int = 0

    def update(self, leg: int) -> None:
        """Record the result of a check. The last stop stays unknown, since the leg resets either way."""
        if self.leg == len(self.known_regions):
            if leg > self.leg:
                self.known_regions.append(self.get_target_region())
            self.failure_count = 0 if leg > self.leg else self.failure_count + 1
        self.leg = leg

    def get_target_region(self) -> int:
        if self.leg < len(self.known_regions):
            return self.known_regions[self.leg]
        previous_region = [START_REGION, *self.known_regions][-1]
        return (previous_region + 1 + self.failure_count % 3) % len(REGIONS)


class RoutePolicy:
    """Tries each possible region for the first unknown stop, and remembers the right one until the episode ends."""

    steps = reach = 12

    def __init__(self) -> None:
        self.env_kwargs = {"landing_steps": self.steps, "landing_reach": self.reach}

    def predict(self, observations: np.ndarray, state: Any, episode_start: np.ndarray, **_: Any) -> tuple[Any, Any]:
        memories = [RouteMemory() if start else state[i] for i, start in enumerate(episode_start)]
        return np.array(list(map(self.select_action, observations, memories, episode_start, strict=True))), memories

    def select_action(self, observation: np.ndarray, memory: RouteMemory, is_first_step: bool) -> int:
        position, clock = round(observation.item(0) * MAX_POSITION), round(observation.item(-1) * CHECK_INTERVAL)
        if clock == 0 and not is_first_step:
            memory.update(int(observation[-13:-1].argmax()))
        region, collisions = REGIONS[memory.get_target_region()], read_collisions(observation, self.steps, self.reach)
        center = region[len(region) // 2]
        move, steps_to_check = (center > position) - (center < position), CHECK_INTERVAL - clock
        constraints = list(collisions)
        if steps_to_check <= self.steps:  # being outside the region at the check counts as a collision
            constraints[steps_to_check - 1] |= ~((1 << region.stop) - (1 << region.start) << self.reach >> position)
        action = find_safe_action(constraints, self.reach, move)
        return find_safest_action(collisions, self.reach, move) if action is None else action


def train(env_id: str, settings: dict[str, Any], steps: int, seed: int) -> WidePolicy | RoutePolicy:
    return RoutePolicy() if "Route" in env_id else WidePolicy(settings)
