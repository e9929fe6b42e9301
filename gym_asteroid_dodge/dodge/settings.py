"""The settings of Asteroid Dodge, and of its goal, worker and manager tasks."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy import int16

from gym_asteroid_dodge.core.checks import check_bool, check_choice, check_int, check_number
from gym_asteroid_dodge.core.settings import Settings
from gym_asteroid_dodge.dodge.ids import MAX_EPISODE_STEPS
from gym_asteroid_dodge.dodge.rocks import LAST_CELL, NUM_SLOTS, UNITS_PER_CELL
from gym_asteroid_dodge.dodge.rules import ALIVE, SHAPED, SPARSE
from gym_asteroid_dodge.dodge.subgoals import DEFAULT_INTERVAL, NO_RANDOM_SUBGOALS

MAX_INTERVAL = 10_000  # the maximum number of steps between rocks and between subgoals
MAX_SUBGOAL_BONUS = 100


@dataclass(frozen=True)
class DodgeSettings(Settings):
    spawn_interval: int = 4
    max_rocks: int = 12
    speeds: tuple[int, ...] = (1, 2)
    paddle_width: int = 3
    max_drift: float = 0.25
    reward: str = "shaped"

    rewards: ClassVar[dict[str, int]] = {"shaped": SHAPED, "alive": ALIVE, "sparse": SPARSE}
    training_only: ClassVar[tuple[str, ...]] = ("reward",)
    has_random_subgoals: ClassVar[bool] = True  # whether a random subgoal follows an expired one

    def __post_init__(self) -> None:
        speeds = self.speeds.tolist() if isinstance(self.speeds, np.ndarray) else self.speeds
        if not isinstance(speeds, (list, tuple, range)) or not 1 <= len(speeds) <= NUM_SLOTS:
            raise ValueError(f"speeds must be a list of 1 to {NUM_SLOTS} integers, got {self.speeds!r}")
        vars(self).update(
            spawn_interval=check_int("spawn_interval", self.spawn_interval, 1, MAX_INTERVAL),
            max_rocks=check_int("max_rocks", self.max_rocks, 1, NUM_SLOTS),
            speeds=tuple(check_int("each of speeds", speed, 1, LAST_CELL) for speed in speeds),
            paddle_width=check_int("paddle_width", self.paddle_width, 1, LAST_CELL),
            max_drift=to_fixed_point("max_drift", self.max_drift, 0, LAST_CELL) / UNITS_PER_CELL,
            reward=check_choice("reward", self.reward, self.rewards),
        )

    def encode(self) -> dict[str, Any]:
        interval = getattr(self, "interval", DEFAULT_INTERVAL)
        return super().encode() | {
            "spawn_interval": int16(self.spawn_interval),
            "max_rocks": np.int8(self.max_rocks),
            "speeds": np.array([*self.speeds, *[0] * (NUM_SLOTS - len(self.speeds))], np.uint8),
            "speed_count": np.int8(len(self.speeds)),
            "max_speed": np.int8(max(self.speeds)),
            "paddle_width": int16(self.paddle_width),
            "max_drift": int16(self.max_drift * UNITS_PER_CELL),
            "reward": np.int8(self.rewards[self.reward]),
            "interval": int16(interval),
            "random_interval": int16(interval if self.has_random_subgoals else NO_RANDOM_SUBGOALS),
        }

    @classmethod
    def decode(cls, record: np.void) -> dict[str, Any]:
        return super().decode(record) | {
            "speeds": record["speeds"][: record["speed_count"]],
            "max_drift": record["max_drift"] / UNITS_PER_CELL,
            "reward": next(name for name, code in cls.rewards.items() if code == record["reward"]),
        }


@dataclass(frozen=True)
class GoalSettings(DodgeSettings):
    unused: ClassVar[tuple[str, ...]] = ("reward",)
    has_random_subgoals: ClassVar[bool] = False


@dataclass(frozen=True)
class WorkerSettings(DodgeSettings):
    interval: int = DEFAULT_INTERVAL

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(interval=check_int("interval", self.interval, 1, MAX_INTERVAL))


@dataclass(frozen=True)
class ReachWorkerSettings(WorkerSettings):
    unused: ClassVar[tuple[str, ...]] = ("reward",)


@dataclass(frozen=True)
class SurvivalWorkerSettings(WorkerSettings):
    subgoal_bonus: float = 0.005

    training_only: ClassVar[tuple[str, ...]] = ("reward", "subgoal_bonus")

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(subgoal_bonus=check_number("subgoal_bonus", self.subgoal_bonus, 0, MAX_SUBGOAL_BONUS))


@dataclass(frozen=True)
class ManagerSettings(WorkerSettings):
    gamma: float = 1.0
    mask: bool = True
    max_paddle_steps: int = MAX_EPISODE_STEPS

    training_only: ClassVar[tuple[str, ...]] = ("reward", "gamma", "max_paddle_steps")
    has_random_subgoals: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(
            gamma=check_number("gamma", self.gamma, 0, 1),
            mask=check_bool("mask", self.mask),
            max_paddle_steps=check_int("max_paddle_steps", self.max_paddle_steps, 1, 2**62),
        )

    def encode(self) -> dict[str, Any]:
        return super().encode() | {"max_paddle_steps": np.int64(self.max_paddle_steps)}


def to_fixed_point(name: str, cells: Any, low: float, high: float) -> int:
    """Return `cells` in fixed-point units. Raise ValueError if it is out of range or not exactly representable."""
    units = check_number(name, cells, low, high) * UNITS_PER_CELL
    if units % 1:
        raise ValueError(f"{name} must be a multiple of 1/{UNITS_PER_CELL}, got {cells}")
    return int(units)
