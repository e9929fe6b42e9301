"""Stepping and rendering, compared with CartPole."""

import os
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.timing import SIZES, Row, compare_rates, make_stepper, make_vec_stepper
from gym_asteroid_dodge import wrappers
from gym_asteroid_dodge.registration import IDS

CARTPOLE = "CartPole-v1"
WRAPPERS = {
    "AsteroidDodge-v0": ["Reach", "Full", "Compact", "Manager", "Landing", "Pixel"],
    "PaddleBreakout-v0": ["Grid", "Feature", "Pixel"],
}
OTHER_SETTINGS: dict[str, dict[str, Any]] = {
    "dense rocks": {"spawn_interval": 1, "max_rocks": 16, "speeds": [1, 2, 3]},
    "fast drift, sparse reward": {"max_drift": 3, "reward": "sparse", "paddle_width": 1},
}
BATCH_TARGETS = {("AsteroidDodge-v0", 64): 5, ("AsteroidDodge-v0", 1_024): 2} | {
    (env_id, 1_024): 1
    for env_id in IDS
    if "Worker" in env_id or env_id in ("AsteroidDodgeLanding-v0", "PaddleBreakout-v0")
}


def measure_single_envs() -> Iterator[Row]:
    cartpole = make_stepper(gym.make(CARTPOLE))
    for env_id in IDS:
        target = None if "Manager" in env_id or "Pixels" in env_id else 2
        yield compare_rates(env_id, make_stepper(gym.make(env_id)), "CartPole", cartpole, target)
    for env_id, names in WRAPPERS.items():
        for name in names:
            env = getattr(wrappers, f"{name}Observation")(gym.make(env_id))
            yield compare_rates(
                f"{name}Observation({env_id})", make_stepper(env), "CartPole", cartpole, None if name == "Pixel" else 2
            )
    for name, settings in OTHER_SETTINGS.items():
        yield compare_rates(
            f"AsteroidDodge-v0, {name}", make_stepper(gym.make("AsteroidDodge-v0", **settings)), "CartPole", cartpole, 2
        )


def measure_vector_envs() -> Iterator[Row]:
    variants: dict[str, tuple[str, dict]] = {env_id: (env_id, {}) for env_id in IDS}
    variants |= {
        f"AsteroidDodge-v0, {name}": ("AsteroidDodge-v0", settings) for name, settings in OTHER_SETTINGS.items()
    }
    for num_envs in (1, *SIZES):
        cartpole = make_vec_stepper(gym.make_vec(CARTPOLE, num_envs))
        for name, (env_id, settings) in variants.items():
            workload = make_vec_stepper(gym.make_vec(env_id, num_envs, **settings))
            yield compare_rates(
                f"{name} x {num_envs:,}", workload, "vectorized CartPole", cartpole, BATCH_TARGETS.get((name, num_envs))
            )


def measure_subgoals() -> Iterator[Row]:
    """Compare the calls of one step of a hierarchical algorithm with `step` alone."""
    num_envs, rng = 1_024, np.random.default_rng(0)
    envs: Any = gym.make_vec("AsteroidDodgeCompactWorker-v0", num_envs)
    step, lanes, steps = make_vec_stepper(envs), rng.integers(12, size=num_envs), rng.integers(1, 16, size=num_envs)
    needs_subgoal = rng.random(num_envs) < 1 / 8

    def workload() -> int:
        envs.observe("manager")
        envs.set_subgoal(lanes, steps, where=needs_subgoal)
        return step()

    baseline = make_vec_stepper(gym.make_vec("AsteroidDodgeCompactWorker-v0", num_envs))
    yield compare_rates(f"Manager view, set_subgoal and step x {num_envs:,}", workload, "the step alone", baseline)


def measure_route() -> Iterator[Row]:
    """Compare the Route with Asteroid Dodge on the same observation."""
    for view in ("", "Landing"):
        for num_envs in SIZES:
            workload, baseline = (
                make_vec_stepper(gym.make_vec(f"AsteroidDodge{variant}{view}-v0", num_envs))
                for variant in ("Route", "")
            )
            yield compare_rates(
                f"AsteroidDodgeRoute{view}-v0 x {num_envs:,}", workload, f"AsteroidDodge{view}-v0", baseline, 0.8
            )


def measure_same_step() -> Iterator[Row]:
    for env_id in ("AsteroidDodge-v0", "AsteroidDodgeLanding-v0", "PaddleBreakout-v0"):
        for num_envs in SIZES:
            workload, baseline = (
                make_vec_stepper(gym.make_vec(env_id, num_envs, autoreset_mode=mode))
                for mode in ("SameStep", "NextStep")
            )
            target = 0.7 if (env_id, num_envs) == ("AsteroidDodge-v0", 1_024) else None
            yield compare_rates(f"{env_id} x {num_envs:,}", workload, "next-step autoreset", baseline, target)


def measure_threads() -> Iterator[Row]:
    for env_id in ("AsteroidDodge-v0", "AsteroidDodgePixels-v0", "PaddleBreakout-v0"):
        for num_envs in (1, 64, 1_024, 4_096, 16_384, 65_536):
            workload, baseline = (make_vec_stepper(gym.make_vec(env_id, num_envs, num_threads=n)) for n in (2, 1))
            target = 1.5 if (env_id, num_envs) == ("AsteroidDodge-v0", 65_536) else 0.9
            yield compare_rates(f"{env_id} x {num_envs:,}", workload, "one thread", baseline, target)


def measure_frames() -> Iterator[Row]:
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # CartPole starts the display
    cartpole = make_stepper(gym.make(CARTPOLE, render_mode="rgb_array"), render=True)
    for env_id in ("AsteroidDodge-v0", "AsteroidDodgeCompactWorker-v0", "PaddleBreakout-v0"):
        workload = make_stepper(gym.make(env_id, render_mode="rgb_array"), render=True)
        yield compare_rates(f"rgb_array, {env_id}", workload, "CartPole", cartpole, 2, "frames/s")
