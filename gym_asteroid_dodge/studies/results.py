"""A study's results table, the benchmark scorecard aggregated from it, and their CSV files."""

import csv
import gzip
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gym_asteroid_dodge.evaluation.results import get_all_metrics
from gym_asteroid_dodge.registration import IDS
from gym_asteroid_dodge.storage.files import atomic_write
from gym_asteroid_dodge.storage.sources import ZOO
from gym_asteroid_dodge.studies.definition import Audit
from gym_asteroid_dodge.studies.tracks import CEILING, FLOOR, read_tracks

RESULTS_FILE, CURVES_FILE, BENCHMARK_FILE = "results.csv", "curves.csv", "benchmark.csv"
CONFIG_COLUMN = "measured_on"  # the last column: the ID and settings that differ from the defaults
CURVE_COLUMNS = ("component", "timesteps", "paddle_steps", "games", "seconds", "score")

type Columns = dict[str, np.ndarray]


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with atomic_write(path) as temporary_path, temporary_path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(rows)


def _read_csv(path: Path) -> Iterator[dict[str, str]]:
    open_file = gzip.open if path.suffix == ".gz" else open
    with open_file(path, "rt", encoding="utf-8", newline="") as file:
        yield from csv.DictReader(file)


class TrialResult(NamedTuple):
    episodes: Columns  # one value per test episode
    curve: Columns  # one value per validation; empty if the trial has no learning curve
    config_label: str
    audit: Audit | None = None  # of a benchmark's training function; only benchmark.csv stores it


@dataclass
class Results:
    """The result of each successful trial, by variant and training seed."""

    trials: dict[str, dict[int, TrialResult]] = field(default_factory=dict)

    def add(
        self,
        variant: str,
        seed: int,
        episodes: Columns,
        curves: list[Any],
        config_label: str = "",
        audit: Audit | None = None,
    ) -> None:
        """Add a trial. `curves` has the learning curve of each of its components, in training order."""
        episodes = {"episode": np.arange(len(episodes["length"])), **episodes}
        trial = TrialResult(episodes, _concatenate_curves(curves), config_label, audit)
        self.trials.setdefault(variant, {})[seed] = trial

    def get_matrix(self, variant: str, metric: str) -> np.ndarray:
        """Return the values of `metric`, with shape (training seeds, episodes)."""
        return np.array([trial.episodes[metric] for trial in self.trials[variant].values()], float)

    def get_curves(self, variant: str) -> dict[int, Columns]:
        """Return the learning curves that `variant` has, by training seed."""
        return {seed: trial.curve for seed, trial in self.trials[variant].items() if trial.curve}

    def get_config_label(self, variant: str) -> str:
        return "; ".join(dict.fromkeys(trial.config_label for trial in self.trials[variant].values()))

    def write(self, directory: Path) -> None:
        trials = [(variant, seed, trial) for variant, seeds in self.trials.items() for seed, trial in seeds.items()]
        episodes = [(variant, seed, trial.episodes, trial.config_label) for variant, seed, trial in trials]
        curves = [(variant, seed, trial.curve, trial.config_label) for variant, seed, trial in trials if trial.curve]
        _write_columns(directory / RESULTS_FILE, ("episode", *get_all_metrics()), episodes)
        _write_columns(directory / CURVES_FILE, CURVE_COLUMNS, curves)

    @classmethod
    def read(cls, directory: Path, suffix: str = "") -> Results:
        """Read the files that `write` made. `suffix` is ".gz" if they have been compressed since."""
        results = cls()
        curves = {
            (variant, seed): curve for variant, seed, curve, _ in _read_columns(directory / f"{CURVES_FILE}{suffix}")
        }
        for variant, seed, episodes, config_label in _read_columns(directory / f"{RESULTS_FILE}{suffix}"):
            curve = curves.get((variant, seed), {})
            results.trials.setdefault(variant, {})[seed] = TrialResult(episodes, curve, config_label)
        return results


def read_variant_names(directory: Path) -> set[str]:
    path = directory / RESULTS_FILE
    return {row["variant"] for row in _read_csv(path)} if path.exists() else set()


def _concatenate_curves(curves: list[Any]) -> Columns:
    """Join the curves of a trial's components. A manager's environment steps continue from its worker's."""
    if not curves:
        return {}
    parts = [{**curve, "component": np.full(len(curve["score"]), index)} for index, curve in enumerate(curves)]
    for previous, part in pairwise(parts):
        part["paddle_steps"] = part["paddle_steps"] + previous["paddle_steps"][-1]
    return {name: np.concatenate([part[name] for part in parts]) for name in CURVE_COLUMNS if name in parts[0]}


type _RowGroup = tuple[str, int, Columns, str]  # one trial's rows in a file: variant, seed, columns, config label


def _write_columns(path: Path, column_order: Sequence[str], groups: list[_RowGroup]) -> None:
    """Write the columns that any group has, leaving a cell empty where its group lacks the column."""
    names = [name for name in column_order if any(name in columns for _, _, columns, _ in groups)]

    def iter_rows() -> Iterator[list[Any]]:
        for variant, seed, columns, config_label in groups:
            empty = [""] * len(columns[names[0]])
            cells = [_format_column(columns[name]) if name in columns else empty for name in names]
            yield from ([variant, seed, *row, config_label] for row in zip(*cells, strict=True))

    write_csv(path, ["variant", "seed", *names, CONFIG_COLUMN], iter_rows())


def _format_column(values: np.ndarray) -> list[Any]:
    return (values.round(4) if values.dtype.kind == "f" else values.astype(int)).tolist()


def _read_columns(path: Path) -> Iterator[_RowGroup]:
    groups: dict[tuple[str, int, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in _read_csv(path):
        columns = groups[row.pop("variant"), int(row.pop("seed")), row.pop(CONFIG_COLUMN, "")]
        for name, cell in row.items():
            if cell:
                columns[name].append(float(cell))
    for (variant, seed, config_label), columns in groups.items():
        yield variant, seed, {name: np.array(values) for name, values in columns.items()}, config_label


class RunKey(NamedTuple):
    track: str
    method: str
    level: str
    seed: int


class RunSummary(NamedTuple):
    mean: float  # of the track's metric over the test episodes
    audit: Audit


@dataclass(frozen=True)
class Scorecard:
    """The benchmark's results, aggregated to one row per run. The bundled baselines are stored only in this form."""

    runs: dict[RunKey, RunSummary]

    @classmethod
    def from_results(cls, results: Results, keys: dict[str, RunKey]) -> Scorecard:
        """Aggregate the test episodes in `results`. `keys` identifies the run of each variant."""
        runs = {}
        for variant in results.trials:
            key = keys[variant]
            track, trial = read_tracks()[key.track], results.trials[variant][key.seed]
            audit = trial.audit
            if audit is None:  # a stored method's recipe, whose trainer has counted its steps
                recipes = track.stored_methods[key.method].plan_runs(key.seed)
                steps = int(trial.curve["paddle_steps"][-1]) if trial.curve else 0
                audit = Audit(steps, subgoals=any(IDS[recipe.job.env_id].worker for recipe in recipes))
            runs[key] = RunSummary(float(results.get_matrix(variant, track.metric).mean()), audit)
        return cls(runs)

    @classmethod
    def read(cls, directory: Path = ZOO) -> Scorecard:
        """Read the scorecard in `directory`, by default that of the bundled baselines."""
        runs = {}
        for row in _read_csv(directory / BENCHMARK_FILE):
            key = RunKey(row["track"], row["method"], row["level"], int(row["seed"]))
            steps = int(row["paddle_steps"]) if row["paddle_steps"] else None
            audit = Audit(steps, row.get("subgoals") == "True", row.get("notes", ""))  # version 1 lacks these columns
            runs[key] = RunSummary(float(row["mean"]), audit)
        return cls(runs)

    def write(self, directory: Path) -> None:
        rows = ([*key, round(run.mean, 4), *run.audit] for key, run in sorted(self.runs.items()))
        write_csv(directory / BENCHMARK_FILE, [*RunKey._fields, "mean", *Audit._fields], rows)

    def rank_methods(self, track: str) -> list[str]:
        """Return the methods that have a score on `track`, best first."""
        excluded = read_tracks()[track].scale
        methods = dict.fromkeys(key.method for key in self.runs if key.track == track and key.method not in excluded)
        scores = {method: self.get_scores(track, method) for method in methods}
        return sorted((method for method in methods if scores[method].size), key=lambda method: -scores[method].mean())

    def get_means(self, track: str, method: str, seeds: Iterable[int] | None = None) -> np.ndarray:
        """Return the runs' means, with shape (seeds, levels). The default `seeds` are those that have every level."""
        levels = read_tracks()[track].level_settings
        seeds = self._get_complete_seeds(track, method) if seeds is None else seeds
        means = [self.runs[RunKey(track, method, level, seed)].mean for seed in seeds for level in levels]
        return np.reshape(means, (-1, len(levels)))

    def get_scores(self, track: str, method: str) -> np.ndarray:
        """Return `get_means`, normalized so that the track's floor is 0 and its ceiling is 1."""
        seeds = self._get_complete_seeds(track, method)
        floor, ceiling, means = (self.get_means(track, name, seeds) for name in (FLOOR, CEILING, method))
        return (means - floor) / (ceiling - floor)

    def get_audit(self, track: str, method: str) -> Audit:
        """Return the largest step count of the method's runs, and whatever was noted for any of them."""
        audits = [run.audit for key, run in self.runs.items() if key[:2] == (track, method)]
        notes = dict.fromkeys(note for audit in audits for note in audit.notes.split("; ") if note)
        steps = max(audit.paddle_steps or 0 for audit in audits)
        return Audit(steps, any(audit.subgoals for audit in audits), "; ".join(notes))

    def _get_complete_seeds(self, track: str, method: str) -> list[int]:
        levels, seeds = read_tracks()[track].level_settings, read_tracks()[track].seeds
        return [seed for seed in seeds if all(RunKey(track, method, level, seed) in self.runs for level in levels)]
