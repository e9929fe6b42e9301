"""Measure the ids' reward thresholds: python -m scripts.thresholds

Each is 80% of the way from a random policy's mean return to that of the best bundled agent for the id's task.
"""

from typing import Any

import numpy as np

from gym_asteroid_dodge import evaluate, load_agent
from gym_asteroid_dodge.core.rng import SELECTION_SEED
from gym_asteroid_dodge.registration import IDS
from gym_asteroid_dodge.storage.runs import Run
from gym_asteroid_dodge.storage.sources import resolve_agent_directory
from gym_asteroid_dodge.storage.weights import Policy

EPISODES, FRACTION = 100, 0.8
HIERARCHIES = {"reach": "hrl-reach", "full": "hrl-full", "compact": "hrl-compact", "landing_worker": "hrl-route"}


class PolicyAdapter:
    """Provides `predict` for a policy on an ID's own observations, or for random actions if `policy` is None."""

    def __init__(self, policy: Policy | None, action_count: int = 3) -> None:
        self.policy, self.action_count, self.rng = policy, action_count, np.random.default_rng(0)

    def predict(self, observations: Any, episode_start: np.ndarray, **_: Any) -> tuple[np.ndarray, None]:
        if self.policy is None:
            return self.rng.integers(self.action_count, size=len(episode_start)), None
        return self.policy.act(observations), None


def measure_best_return(env_id: str) -> float:
    kwargs = IDS[env_id].kwargs
    worker = kwargs.get("worker_observation") or kwargs.get("task")
    if worker == "goal":  # the reach worker's reward, for a constant goal
        return measure_mean_return(
            PolicyAdapter(Run.open(resolve_agent_directory("hrl-reach")).components[0].load_policy()),
            "AsteroidDodgeReachWorker-v0",
        )
    if "Route" in env_id:
        return measure_mean_return(load_agent("route-planner"))
    if worker in HIERARCHIES:
        run = next(
            run
            for run in Run.open(resolve_agent_directory(HIERARCHIES[worker])).components
            if run.manifest.job.env_id == env_id
        )
        return measure_mean_return(PolicyAdapter(run.load_policy()), env_id)
    return measure_mean_return(
        load_agent("breakout-tuned" if "Breakout" in env_id else "wide-tuned" if "Wide" in env_id else "tuned")
    )


def measure_mean_return(agent: Any, env_id: str | None = None) -> float:
    return evaluate(agent, EPISODES, SELECTION_SEED, env_id).summary["reward"]


def measure_threshold(env_id: str) -> float:
    random_return = measure_mean_return(PolicyAdapter(None, 12 if "Manager" in env_id else 3), env_id)
    return float(f"{random_return + FRACTION * (measure_best_return(env_id) - random_return):.2g}")


if __name__ == "__main__":
    for env_id in IDS:
        print(env_id, measure_threshold(env_id))
