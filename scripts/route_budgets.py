"""Run Route methods at other step budgets than the track's: python -m scripts.route_budgets DIRECTORY

The results replace docs/data/route-budgets/benchmark.csv. It takes about 45 minutes on one core.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from gym_asteroid_dodge.studies.benchmark import add_track_runs, make_empty_study
from gym_asteroid_dodge.studies.results import RunKey, Scorecard
from gym_asteroid_dodge.studies.running import run_trials
from gym_asteroid_dodge.studies.tracks import CEILING, FLOOR, Track, read_tracks
from scripts.stored import BUDGET_DIRECTORY

SEED_COUNT = 5
BUDGETS = (100_000, 300_000, 1_000_000, 10_000_000)
_PPO_HYPERPARAMS = read_tracks()["route"].baselines["hrl-route"].hyperparams
_PPO_WORKER = {"worker_agent": "worker-landing", "fast": False, "hyperparams": _PPO_HYPERPARAMS}
# Each experiment's baseline, its argument overrides, the number of stops and the budgets.
EXPERIMENTS: dict[str, tuple[str, dict[str, Any], int, tuple[int, ...]]] = {
    "hierarchy with the bonus": ("hrl-count", {}, 8, BUDGETS),
    "hierarchy": ("hrl-count", {"bonus": 0, "epsilon": 0.1}, 8, BUDGETS),
    "flat with the bonus": ("ppo-count-repeat", {}, 8, BUDGETS),
    "flat": ("ppo-count-repeat", {"bonus": 0}, 8, BUDGETS),
    "hierarchy with a PPO worker": ("hrl-count", _PPO_WORKER, 8, (300_000,)),
    "option-critic": ("option-critic", {}, 2, (600_000,)),
}


def format_method_name(experiment: str, budget: int) -> str:
    return f"{experiment} at {budget}"


def make_track(experiment: str, budget: int) -> Track:
    """Return the route track with one level, `budget`, and the experiment as its only baseline."""
    track, (baseline, overrides, stops, _) = read_tracks()["route"], EXPERIMENTS[experiment]
    variant = track.baselines[baseline]
    variant = variant.model_copy(update={"arguments": variant.arguments | overrides})
    baselines = {format_method_name(experiment, budget): variant}
    return track.model_copy(update={"steps": budget, "levels": {"stops": [stops]}, "baselines": baselines})


def load_scores(experiment: str, budget: int) -> np.ndarray:
    """Return the stored score of each seed, normalized as on the scorecard."""
    runs, level = Scorecard.read(BUDGET_DIRECTORY).runs, f"stops={EXPERIMENTS[experiment][2]}"
    floor, ceiling, means = (
        np.array([runs[RunKey("route", method, level, seed)].mean for seed in range(1, SEED_COUNT + 1)])
        for method in (FLOOR, CEILING, format_method_name(experiment, budget))
    )
    return (means - floor) / (ceiling - floor)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the output directory, from which an interrupted run resumes")
    arguments = parser.parse_args()
    study, keys = make_empty_study(), dict[str, RunKey]()
    for experiment, (*_, budgets) in EXPERIMENTS.items():
        for budget in budgets:
            track = make_track(experiment, budget)
            keys |= add_track_runs(study, "route", track, [*track.baselines, *track.scale], {}, SEED_COUNT)
    trials, results = run_trials(study, arguments.out, None, None, (), print)
    if failed := [trial for trial in trials if trial.error]:
        raise SystemExit(f"{failed[0].label}: {failed[0].error}")
    Scorecard.from_results(results, keys).write(BUDGET_DIRECTORY)
