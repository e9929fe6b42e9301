"""Interleaved timing of workloads, and the workloads that step environments."""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

import gym_asteroid_dodge  # noqa: F401

MIN_TOTAL_SECONDS, SECONDS_PER_SAMPLE, MIN_ROUNDS = 0.5, 0.01, 5
SIZES = (64, 1_024, 65_536)
Workload = Callable[[], int]  # runs briefly, and returns its step count


class Row(NamedTuple):
    """A measurement. `ratio` is relative to `baseline`. `target` is its minimum, or with `at_most` its maximum."""

    name: str
    value: float
    unit: str
    baseline: str = ""
    ratio: float | None = None
    target: float | None = None
    at_most: bool = False

    @property
    def missed(self) -> bool:
        actual = self.value if self.ratio is None else self.ratio
        return self.target is not None and (actual > self.target if self.at_most else actual < self.target)


@contextmanager
def use_one_core() -> Iterator[None]:
    """Confine the threads and processes that start in this block to one core, if the platform can."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def measure_rates(*workloads: Workload) -> list[float]:
    """Return each workload's median steps per second. The workloads alternate, so that noise affects them equally."""
    for workload in workloads:  # compile
        workload()
    rounds, deadline = list[list[float]](), time.perf_counter() + MIN_TOTAL_SECONDS
    while len(rounds) < MIN_ROUNDS or time.perf_counter() < deadline:
        rounds.append([_measure_rate(workload) for workload in workloads])
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def _measure_rate(workload: Workload) -> float:
    steps, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < SECONDS_PER_SAMPLE:
        steps += workload()
    return steps / elapsed


def compare_rates(
    name: str,
    workload: Workload,
    baseline_name: str,
    baseline: Workload,
    target: float | None = None,
    unit: str = "steps/s",
) -> Row:
    rate, baseline_rate = measure_rates(workload, baseline)
    return Row(name, rate, unit, baseline_name, rate / baseline_rate, target)


def make_stepper(env: gym.Env, render: bool = False) -> Workload:
    """Return a workload of random actions and resets. For a manager, it counts environment steps."""
    actions = cycle(np.random.default_rng(0).integers(env.action_space.n, size=10_007).tolist())  # type: ignore[attr-defined]
    env.reset(seed=0)
    is_manager = env.has_wrapper_attr("action_masks")

    def workload() -> int:
        steps = 0
        for action in islice(actions, 50):
            _, _, terminated, truncated, info = env.step(action)
            steps += info["steps"] if is_manager else 1
            if render:
                env.render()
            if terminated or truncated:
                env.reset()
        return steps

    return workload


def make_vec_stepper(envs: Any) -> Workload:
    """Return that workload for a Gymnasium or SB3 vector environment, after a warm-up that staggers its episodes."""
    num_envs, space = envs.num_envs, getattr(envs, "single_action_space", envs.action_space)
    actions = cycle(np.random.default_rng(0).integers(space.n, size=(max(3, min(1_009, 10**6 // num_envs)), num_envs)))
    is_manager = hasattr(envs, "action_masks")
    envs.reset()

    def workload() -> int:
        info = envs.step(next(actions))[-1]
        return int(info["steps"].sum()) if is_manager else num_envs

    for _ in range(2 if is_manager else 150 if num_envs <= 1_024 else 40):
        workload()
    return workload
