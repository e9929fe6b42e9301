"""The environment IDs of the Route. scripts/thresholds.py measures their reward thresholds."""

from gym_asteroid_dodge.dodge.ids import MAX_EPISODE_STEPS, get_entry_points
from gym_asteroid_dodge.registration import Id

_ENTRY_POINTS = get_entry_points("route.envs:Route")
_MANAGER_ENTRY_POINTS = get_entry_points("route.envs:RouteManager")

IDS = {
    "AsteroidDodgeRoute-v0": Id({}, MAX_EPISODE_STEPS, 6.2, _ENTRY_POINTS, nickname="route"),
    "AsteroidDodgeRouteLanding-v0": Id({"task": "route_landing"}, MAX_EPISODE_STEPS, 6.2, _ENTRY_POINTS),
    "AsteroidDodgeRouteManager-v0": Id(
        {"worker_observation": "landing_worker"}, None, 6.4, _MANAGER_ENTRY_POINTS, "AsteroidDodgeLandingWorker-v0"
    ),
}
