"""Training time: the paper's agents with `--fast` and with RL Zoo, and `quick` until it exceeds their best score."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.timing import Row
from gym_asteroid_dodge.dodge.game import PAPER_RESULTS
from gym_asteroid_dodge.storage.runs import Run
from gym_asteroid_dodge.training import train


def time_train_command(agent: str, seed: int, directory: Path, *flags: str) -> float:
    """Return the wall-clock seconds of `asteroid-dodge train`, including interpreter startup."""
    command = [sys.executable, "-m", "gym_asteroid_dodge", "train", agent, "--seed", str(seed), "--out", str(directory)]
    start = time.perf_counter()
    subprocess.run([*command, *flags], check=True, capture_output=True)
    return time.perf_counter() - start


def get_learning_seconds(directory: Path) -> float:
    return sum(run.manifest.training.seconds for run in Run.open(directory).components)


def measure_classic_runs() -> Iterator[Row]:
    """Compare the duration of `train`, after compilation, with the time that it spends on learning."""
    for agent, steps in product(("breakout-sarsa", "breakout-policy-gradient"), (20_000, 200_000)):
        runs = []
        for _ in range(6):
            with tempfile.TemporaryDirectory() as directory:
                start = time.perf_counter()
                run = train(agent, Path(directory, "run"), seed=1, steps=steps)
                runs.append((time.perf_counter() - start, run.curve()["seconds"][-1]))
        total_seconds, learning_seconds = np.median(runs[1:], axis=0).tolist()
        yield Row(
            f"{agent}, {steps:,} steps",
            total_seconds,
            "s",
            "its learning alone",
            total_seconds / learning_seconds,
            3,
            at_most=True,
        )


def measure_learning() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        for agent in PAPER_RESULTS:
            time_train_command(agent, 1, root / f"{agent} compiling", "--fast", "--steps", "200")
            fast_seconds = time_train_command(agent, 1, root / f"{agent} fast", "--fast")
            rl_zoo_seconds = time_train_command(agent, 1, root / agent)
            yield Row(
                f"train {agent} --fast",
                fast_seconds,
                "s",
                f"RL Zoo, {rl_zoo_seconds:.0f} s",
                rl_zoo_seconds / fast_seconds,
                15,
            )
        baseline_seconds = get_learning_seconds(root / "hrl-compact")
        for seed in (1, 2, 3):
            time_train_command("quick", seed, root / str(seed))
            curve = Run.open(root / str(seed)).curve()
            seconds = min(
                curve["seconds"][curve["score"] > PAPER_RESULTS["hrl-compact"]["length"]], default=float("inf")
            )
            label = f"quick, seed {seed}, until it passes 1,031 steps"
            yield Row(label, seconds, "s", f"hrl-compact, {baseline_seconds:.0f} s", baseline_seconds / seconds, 20)
