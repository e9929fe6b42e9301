"""Startup time and memory."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterator

import gymnasium as gym

from benchmarks.timing import Row, make_vec_stepper, measure_rates

ENV_IDS = ("AsteroidDodge-v0", "PaddleBreakout-v0")
_FIRST_STEP = "import gymnasium as gym; env = gym.make('{}'); env.reset(); env.step(0)"
_LONG_RUN = """
import resource, gymnasium as gym
from benchmarks.timing import make_vec_stepper
workload, peaks = make_vec_stepper(gym.make_vec("{}", 1000)), []
for tenth in range(10):
    for _ in range(10_000):
        workload()
    peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
print(peaks[-1] / peaks[0])
"""
_LONG_PPO_RUN = """
import resource, tempfile
from gym_asteroid_dodge.training import train
peaks = []
with tempfile.TemporaryDirectory() as directory:
    record_peak = lambda *_: peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    train("quick-ppo", directory, progress=record_peak, fast=True, steps=10_000_000)
print(peaks[-1] / peaks[len(peaks) // 10])
"""


def measure_startup() -> Iterator[Row]:
    """Time whole processes, including interpreter startup."""
    seconds, baseline_seconds = _time_commands(
        ["-c", "import gymnasium, gym_asteroid_dodge"], ["-c", "import gymnasium"]
    )
    yield Row("Import", seconds, "s", "Gymnasium's", seconds / baseline_seconds, 1.3, at_most=True)
    for env_id in (*ENV_IDS, "AsteroidDodgeCompactManager-v0"):
        script = ["-c", _FIRST_STEP.format(f"gym_asteroid_dodge:{env_id}")]
        warm, cartpole = _time_commands(script, ["-c", _FIRST_STEP.format("CartPole-v1")])
        yield Row(f"First step, {env_id}", warm, "s", "CartPole", warm / cartpole, 10, at_most=True)
        with tempfile.TemporaryDirectory() as cache_directory:
            cold = _time_python(script, NUMBA_CACHE_DIR=cache_directory)
        yield Row(f"First step, {env_id}, empty cache", cold, "s", "CartPole", cold / cartpole, 50, at_most=True)
    for command in (["--help"], ["agents"], ["evaluate", "hrl-compact"], ["evaluate"]):
        yield Row(f"asteroid-dodge {' '.join(command)}", _time_commands(["-m", "gym_asteroid_dodge", *command])[0], "s")


def measure_memory() -> Iterator[Row]:
    for env_id in ENV_IDS:
        tracemalloc.start()
        envs = gym.make_vec(env_id, 100_000)
        size = tracemalloc.get_traced_memory()[0] / envs.num_envs
        tracemalloc.stop()
        yield Row(f"Memory per sub-environment, {env_id}", size, "bytes", target=1_024, at_most=True)
        large_rate, small_rate = measure_rates(
            make_vec_stepper(gym.make_vec(env_id, 10**6)), make_vec_stepper(gym.make_vec(env_id, 1_024))
        )
        yield Row(
            f"Time per step at a million sub-environments, {env_id}",
            1e9 / large_rate,
            "ns",
            "at 1,024",
            small_rate / large_rate,
            3,
            at_most=True,
        )
        if sys.platform != "win32":
            growth = float(subprocess.check_output([sys.executable, "-c", _LONG_RUN.format(env_id)]))
            yield Row(f"Peak memory after 100M steps, {env_id}", growth, "x that after 10M", target=1.01, at_most=True)
    if sys.platform != "win32":
        growth = float(subprocess.check_output([sys.executable, "-c", _LONG_PPO_RUN]))
        yield Row("Peak memory after 10M steps, quick-ppo", growth, "x that after 1M", target=1.01, at_most=True)


def _time_commands(*commands: list[str]) -> list[float]:
    times = [[_time_python(command) for command in commands] for _ in range(4)]
    return [statistics.median(column[1:]) for column in zip(*times, strict=True)]


def _time_python(arguments: list[str], **variables: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL, env=os.environ | variables)
    return time.perf_counter() - start
