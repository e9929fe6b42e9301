"""The environment IDs of Asteroid Dodge. scripts/thresholds.py measures their reward thresholds."""

from typing import Any

from gym_asteroid_dodge.registration import Id

MAX_EPISODE_STEPS = 2_000


def get_entry_points(prefix: str) -> tuple[str, str]:
    """Return the entry points of the single and the vector environment for a `module:ClassPrefix` string."""
    return f"gym_asteroid_dodge.dodge.{prefix}Env", f"gym_asteroid_dodge.dodge.{prefix}Batch"


def _make_id(reward_threshold: float | None = None, nickname: str | None = None, **kwargs: Any) -> Id:
    return Id(kwargs, MAX_EPISODE_STEPS, reward_threshold, get_entry_points("envs:Dodge"), nickname=nickname)


def _make_manager_id(reward_threshold: float, worker_observation: str, worker_id: str) -> Id:
    """Return an `Id` without `max_episode_steps`, which would count options. `max_paddle_steps` truncates instead."""
    entry_points = get_entry_points("manager_envs:Manager")
    return Id({"worker_observation": worker_observation}, None, reward_threshold, entry_points, worker_id)


IDS = {
    "AsteroidDodge-v0": _make_id(19, nickname="dodge"),
    "AsteroidDodgeLanding-v0": _make_id(19, task="landing"),
    "AsteroidDodgePixels-v0": _make_id(19, task="pixels"),
    "AsteroidDodgeNearby-v0": _make_id(19, task="nearby"),
    "AsteroidDodgeWide-v0": _make_id(9.5, nickname="wide", paddle_width=7),
    "AsteroidDodgeWideLanding-v0": _make_id(9.5, task="landing", paddle_width=7),
    "AsteroidDodgeReachWorker-v0": _make_id(2.7, task="reach"),
    "AsteroidDodgeFullWorker-v0": _make_id(3.3, task="full"),
    "AsteroidDodgeCompactWorker-v0": _make_id(13, task="compact"),
    "AsteroidDodgeLandingWorker-v0": _make_id(20, task="landing_worker", reward="sparse", subgoal_bonus=0.02),
    "AsteroidDodgeGoal-v0": Id({"task": "goal"}, MAX_EPISODE_STEPS, 2.7, get_entry_points("envs:Goal")),
    "AsteroidDodgeReachManager-v0": _make_manager_id(0.44, "reach", "AsteroidDodgeReachWorker-v0"),
    "AsteroidDodgeFullManager-v0": _make_manager_id(3.2, "full", "AsteroidDodgeFullWorker-v0"),
    "AsteroidDodgeCompactManager-v0": _make_manager_id(17, "compact", "AsteroidDodgeCompactWorker-v0"),
}
