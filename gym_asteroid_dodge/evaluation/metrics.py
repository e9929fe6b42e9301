"""Accumulating an environment's metrics during an evaluation."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorWrapper

from gym_asteroid_dodge.core.compiling import ArraySpec, Kernel, Record, inline
from gym_asteroid_dodge.core.engine import Engine
from gym_asteroid_dodge.core.game import Game


class MetricAccumulator:
    """Accumulates the metrics of the first episode in each environment of `engine`."""

    def __init__(self, engine: Engine) -> None:
        game, num_envs = engine.task.game, len(engine)
        self.engine = engine
        self.totals = np.zeros(num_envs, _get_totals_dtype(game))
        self.update_fn = game.count or _update_no_metrics
        self.active_mask = np.ones(num_envs, bool)
        self.agent_subgoals: np.ndarray | None = None  # set before each step if the agent selects its own subgoals
        self._subgoal_view = engine.task.view.subgoal
        self.has_subgoal = self._subgoal_view is not None
        # The inputs of `_update`, for the last step.
        self._subgoals = np.zeros(num_envs, np.int64)
        self._rewards = np.zeros(num_envs)
        self._dones = np.zeros(num_envs, bool)

    def record_step(self, step: Callable[[Any], Any], actions: Any) -> Any:
        """Return `step(actions)` of an environment or a vector environment, and update the metrics."""
        if self.agent_subgoals is not None:
            self._subgoals[:], self.has_subgoal = self.agent_subgoals, True
        elif self._subgoal_view:
            self._subgoals[:] = self.engine.observe(self._subgoal_view)[:, 0]
        result = step(actions)
        _, self._rewards[:], terminated, truncated, _ = result
        self._dones[:] = terminated | truncated
        self._update()
        return result

    def record_episode(self, step: Callable[[int], Any], policy: Callable[[Any], int], observation: Any) -> None:
        """Run `policy` in a single environment until its episode ends, with less overhead than `record_step`."""
        subgoal_view, rewards, update = self._subgoal_view, self._rewards, self._update
        terminated = truncated = False
        while not (terminated or truncated):
            action = policy(observation)
            if subgoal_view:
                self._subgoals[0] = self.engine.observe(subgoal_view)[0, 0]
            observation, rewards[0], terminated, truncated, _ = step(action)
            update()

    def get_results(self) -> dict[str, np.ndarray]:
        """Return an array for each metric whose `needs` this task and agent satisfy."""
        task, available = self.engine.task, {"nothing"}
        if not task.has_worker:  # a manager's step hides the worker's steps
            available |= {"every step", "a subgoal"} if self.has_subgoal else {"every step"}
        return {
            name: self.totals[name] / self.totals["length"] if metric.per_step else self.totals[name].copy()
            for name, metric in task.game.all_metrics.items()
            if metric.needs in available
        }

    @cached_property
    def _update(self) -> Callable[[], None]:
        kernel = _compile_update(self.totals.dtype, self.engine.states.dtype, self.update_fn)
        return kernel.bind(
            self.totals, self.engine.states, self._subgoals, self._rewards, self._dones, self.active_mask
        )


class VectorMetricRecorder(VectorWrapper):
    """The innermost wrapper, which therefore records every step and the unmodified rewards."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.accumulator = MetricAccumulator(env.unwrapped.engine)

    def step(self, actions: Any) -> Any:
        return self.accumulator.record_step(self.env.step, actions)


class MetricRecorder(gym.Wrapper):
    """The equivalent of `VectorMetricRecorder` for a single environment."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.accumulator = MetricAccumulator(env.unwrapped.engine)

    def step(self, action: Any) -> Any:
        return self.accumulator.record_step(self.env.step, action)


@inline
def update_common_metrics(totals: Record, reward: float) -> None:
    totals.length += 1
    totals.reward += reward


@inline
def _update_no_metrics(totals: Record, state: Record, subgoal: int) -> None:
    pass


@cache
def _get_totals_dtype(game: Game) -> np.dtype:
    return np.dtype([(name, metric.dtype) for name, metric in game.all_metrics.items()], align=True)


@cache
def _compile_update(totals_dtype: np.dtype, state_dtype: np.dtype, update_fn: Callable[..., None]) -> Kernel:
    def update_metrics(
        totals: np.ndarray,
        states: np.ndarray,
        subgoals: np.ndarray,
        rewards: np.ndarray,
        dones: np.ndarray,
        active_mask: np.ndarray,
    ) -> None:
        for i in range(len(states)):
            if active_mask[i]:
                update_common_metrics(totals[i], rewards[i])
                update_fn(totals[i], states[i], subgoals[i])
                active_mask[i] = not dones[i]

    dtypes = totals_dtype, state_dtype, np.int64, np.float64, bool, bool
    return Kernel(update_metrics, *map(ArraySpec, dtypes))
