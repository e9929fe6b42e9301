"""A DQN worker under a tabular manager with a count bonus, for the `route` track. It needs no PyTorch.

The worker learns to dodge and to reach random lanes, and never sees a route. The manager then selects a lane for each
check. It plans in a learned model of the leg, with an exploration bonus (MBIE-EB; Strehl and Littman, 2008).
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from gym_asteroid_dodge.training import train as train_agent

MANAGER_ID = "AsteroidDodgeRouteManager-v0"
LEG_COUNT = LANE_COUNT = 12
INTERVAL = 32  # the duration of an option, which is the time between two checks
MAX_WORKER_STEPS = 1_000_000
MANAGER_GAMMA = 0.95


def get_legs(observations: np.ndarray) -> np.ndarray:
    return observations[:, 1 : 1 + LEG_COUNT].argmax(axis=1)


@dataclass
class Manager:
    """The trained agent. `evaluate` runs it on `env_id`, with the worker in `env_kwargs`."""

    lanes: np.ndarray  # by leg
    env_kwargs: dict[str, Any]
    env_id: str = MANAGER_ID

    def predict(self, observations: np.ndarray, **_: Any) -> tuple[np.ndarray, None]:
        return self.lanes[get_legs(observations)], None


class LegModel:
    """The observed rewards and next legs of each leg and lane."""

    def __init__(self) -> None:
        self.counts, self.reward_sums, self.q_values = np.zeros((3, LEG_COUNT, LANE_COUNT))
        self.transition_counts = np.zeros((LEG_COUNT, LANE_COUNT, LEG_COUNT))

    def add(self, legs: np.ndarray, lanes: np.ndarray, rewards: np.ndarray, next_legs: np.ndarray) -> None:
        np.add.at(self.counts, (legs, lanes), 1)
        np.add.at(self.reward_sums, (legs, lanes), rewards)
        np.add.at(self.transition_counts, (legs, lanes, next_legs), 1)

    def plan(self, bonus: float, iterations: int) -> np.ndarray:
        """Return the Q-values after more value iteration, with `bonus / sqrt(count)` added to each reward."""
        counts = self.counts + 0.5  # a prior of half a visit, with the best value while exploring and 0 otherwise
        for _ in range(iterations):
            returns = self.reward_sums + MANAGER_GAMMA * self.transition_counts @ self.q_values.max(axis=1)
            optimistic_returns = returns + (bonus > 0) * 0.5 * self.q_values.max()
            self.q_values = optimistic_returns / counts + bonus / np.sqrt(counts)
        return self.q_values


def train_manager(env_kwargs: dict[str, Any], steps: int, seed: int, bonus: float, epsilon: float) -> np.ndarray:
    """Return the best lane for each leg."""
    rng, model, num_envs = np.random.default_rng(seed), LegModel(), max(steps // 20_000, 4)
    envs = gym.make_vec(MANAGER_ID, num_envs, autoreset_mode="SameStep", **env_kwargs)
    legs, step_count = get_legs(envs.reset(seed=int(rng.integers(10**6, 2**62)))[0]), 0
    while step_count + num_envs * INTERVAL <= steps:
        remaining_fraction = 1 - step_count / steps
        q_values = model.plan(bonus * remaining_fraction, iterations=12)[legs]
        lanes = (q_values + 1e-9 * rng.random(q_values.shape)).argmax(axis=1)  # ties are broken at random
        lanes = np.where(
            rng.random(num_envs) < epsilon * remaining_fraction, rng.integers(LANE_COUNT, size=num_envs), lanes
        )
        observations, rewards, terminated, truncated, _ = envs.step(lanes)
        next_legs, is_complete = get_legs(observations), ~(terminated | truncated)  # collisions depend on the worker
        model.add(legs[is_complete], lanes[is_complete], rewards[is_complete], next_legs[is_complete])
        legs, step_count = next_legs, step_count + num_envs * INTERVAL
    return model.plan(0, iterations=200).argmax(axis=1)


def train(
    env_id: str,
    settings: dict[str, Any],
    steps: int,
    seed: int,
    model_folder: Path,
    report_score: Callable[[int, Any], float] | None = None,
    bonus: float = 0.2,
    epsilon: float = 0.0,
    worker_fraction: float = 0.7,
    worker_agent: str = "worker-landing-dqn",
    **worker_overrides: Any,
) -> Manager:
    """Train the worker with `training.train(worker_agent, **worker_overrides)`, and then the manager."""
    if "Route" not in env_id:
        raise ValueError(f"env_id must be one of the Route's IDs, got {env_id}")
    worker_directory, worker_steps = model_folder / "worker", min(int(worker_fraction * steps), MAX_WORKER_STEPS)
    overrides = {"fast": True, "steps": worker_steps} | worker_overrides
    run = train_agent(worker_agent, worker_directory, seed, **overrides)
    manager_steps = steps - run.curve()["paddle_steps"][-1].item()
    env_kwargs = settings | {"worker": worker_directory, "interval": INTERVAL}
    manager = Manager(train_manager(env_kwargs, manager_steps, seed, bonus, epsilon), env_kwargs)
    np.save(model_folder / "lanes.npy", manager.lanes)
    if report_score:
        report_score(steps, manager)
    return manager
