"""The stored study and benchmark results in docs/data/."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.timing import Row
from gym_asteroid_dodge.studies.definition import Study, read_study
from gym_asteroid_dodge.studies.results import Results

ROOT = Path(__file__).parent.parent
DATA = ROOT / "docs/data"
BUDGET_DIRECTORY = DATA / "route-budgets"
BENCHMARK_RUNS = ("speed", "learning")  # the JSON files that `python -m benchmarks --out` has written


def _list_interval_pairs(worker: str) -> dict[str, tuple[str, str]]:
    suffixes = {interval: f", K={interval}" * (interval != 16) for interval in (1, 2, 4, 8, 16, 32)}
    return {str(k): (f"worker-{worker}{suffix}", f"hrl-{worker}{suffix}") for k, suffix in suffixes.items()}


# From the hierarchy study: series of variants, each a worker on random subgoals and the same worker under its manager.
PAIRS = {
    "Worker": {worker: (f"worker-{worker}", f"hrl-{worker}") for worker in ("reach", "full", "compact")},
    "Bonus": {
        bonus: ("worker-compact", "hrl-compact")
        if bonus == "0.04"
        else (f"worker, bonus {bonus}", f"manager, bonus {bonus}")
        for bonus in ("0", "0.005", "0.02", "0.04", "0.1")
    },
    "K of the reach worker": _list_interval_pairs("reach"),
    "K of the compact worker": _list_interval_pairs("compact"),
}


@cache
def load_study(name: str) -> tuple[Study, Results]:
    return read_study(name), Results.read(DATA / name, ".gz")


@cache
def load_benchmark(name: str) -> dict[str, Any]:
    return json.loads((DATA / f"{name}.json").read_bytes())


def load_benchmark_rows(section: str) -> list[Row]:
    sections = {key: rows for name in BENCHMARK_RUNS for key, rows in load_benchmark(name)["sections"].items()}
    return [Row(*row) for row in sections[section]]
