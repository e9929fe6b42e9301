"""PPO recipes with `--fast` and with SB3, on one core: learning time, whole commands, and steps per collision."""

import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.learning import get_learning_seconds, time_train_command
from benchmarks.timing import Row, use_one_core
from gym_asteroid_dodge import evaluate

SEEDS = range(1, 6)
TEST_EPISODES, TARGET_STEPS_PER_COLLISION = 2_000, 100_000
TARGETS = {("tuned --fast", "learning"): 4, ("quick-ppo --fast", "learning"): 30, ("quick-ppo --fast", "command"): 8}
# Recipes that run once, at a fraction of their budget: each one's steps, and its target ratio.
SHORT_RUNS = {
    "deep-sets": (3_000_000, 2),
    "wide-tuned": (1_000_000, None),
    "pixels": (300_000, None),
    "hrl-route": (500_000, None),
    "breakout-tuned": (1_000_000, None),
    "breakout-pixels": (100_000, None),
}


class Measurement(NamedTuple):
    learning_seconds: float
    command_seconds: float
    steps_per_collision: float  # if there is no collision, all steps


def measure_run(agent: str, seed: int, *flags: str, is_tested: bool = True) -> Measurement:
    with tempfile.TemporaryDirectory() as name:
        command_seconds = time_train_command(agent, seed, directory := Path(name), *flags)
        steps_per_collision = 0.0
        if is_tested:
            episodes = evaluate(directory, TEST_EPISODES).episodes
            steps_per_collision = episodes["length"].sum() / max(episodes["collision"].sum(), 1)
        return Measurement(get_learning_seconds(directory), command_seconds, float(steps_per_collision))


def get_median_seconds(runs: list[Measurement], part: str) -> float:
    return statistics.median(getattr(run, f"{part}_seconds") for run in runs)


def make_score_rows(name: str, runs: list[Measurement]) -> Iterator[Row]:
    scores = [run.steps_per_collision for run in runs]
    yield Row(f"{name}, median seed", statistics.median(scores), "steps per collision")
    yield Row(f"{name}, worst seed", min(scores), "steps per collision", target=TARGET_STEPS_PER_COLLISION)


def measure_ppo() -> Iterator[Row]:
    with use_one_core():
        for agent in ("tuned", "quick-ppo"):  # compile
            measure_run(agent, 0, "--fast", "--steps", "1", is_tested=False)
        commands = ("tuned",), ("tuned", "--fast"), ("quick-ppo", "--fast")
        rounds = [[measure_run(agent, seed, *flags) for agent, *flags in commands] for seed in SEEDS]
        runs = dict(zip(map(" ".join, commands), map(list, zip(*rounds, strict=True)), strict=True))
        for name, measurements in runs.items():
            for part in ("learning", "command"):
                seconds, baseline = (get_median_seconds(runs[key], part) for key in (name, "tuned"))
                comparison = () if name == "tuned" else ("tuned", baseline / seconds, TARGETS.get((name, part)))
                yield Row(f"{name}, {part}", seconds, "s", *comparison)
            yield from make_score_rows(name, measurements)
        for agent, (steps, target) in SHORT_RUNS.items():
            seconds, baseline = (
                measure_run(agent, 1, "--steps", str(steps), *flags, is_tested=False).learning_seconds
                for flags in (["--fast"], [])
            )
            label = f"{agent} --fast, learning for {steps:,} steps"
            yield Row(label, seconds, "s", f"SB3, {baseline:.0f} s", baseline / seconds, target)
