"""Evaluation results, the bundled agents' stored results, and tables of them."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import yaml

from gym_asteroid_dodge.core.checks import check_names
from gym_asteroid_dodge.core.game import Game, Measure
from gym_asteroid_dodge.evaluation.config import format_config
from gym_asteroid_dodge.registration import get_game, list_games
from gym_asteroid_dodge.storage.sources import ZOO, get_bundled_agents

Rows = list[list[str]]  # a table, whose first row is the header
Summary = Mapping[str, float]
CONFIG_HEADING = "Measured on"  # the column of `Evaluation.config_label`


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The result of `evaluate`. It prints as a short table.

    Attributes:
        env_id: The environment that the episodes ran in.
        seed: The first episode's seed.
        episodes: An array for each metric, such as "length". Entry `i` is the episode with seed `seed + i`.
        settings: The settings that differed from the defaults of the ID and of the agent, including those that a
            wrapper set. The value is "varies" for one that differed between episodes.
        summary: Each metric's mean, and its standard error under the same name with the suffix `_se`. It also has
            "median_length" and, in environments with collisions, "steps_per_collision".

    Examples:
        >>> from gym_asteroid_dodge import evaluate
        >>> result = evaluate("stay")
        >>> result
        AsteroidDodge-v0, seeds 0 to 49
        <BLANKLINE>
        Metric      Mean ± standard error
        ----------  ---------------------
        Length                     58 ± 5
        Reward               -0.66 ± 0.04
        Collision                100 ± 0%
        Cross-lane                  0 ± 0
        >>> result.episodes["length"].shape
        (50,)
    """

    env_id: str
    seed: int
    episodes: dict[str, np.ndarray]
    settings: dict[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        last_seed = self.seed + len(self.episodes["length"]) - 1
        label = self.config_label
        title = label if label.startswith(self.env_id) else f"{self.env_id}, {label}".removesuffix(", ")
        table = format_text_table(make_metrics_table(self.summary, get_game(self.env_id)))
        return f"{title}, seeds {self.seed} to {last_seed}\n\n{table}"

    @property
    def config_label(self) -> str:
        """A short label for `env_id` and `settings`. It is empty for a default ID with default settings."""
        return format_config(self.env_id, self.settings)

    @property
    def summary(self) -> dict[str, float]:
        """Each metric's mean and standard error (`_se`), the median length, and the steps per failure."""
        lengths, metrics = self.episodes["length"], get_game(self.env_id).all_metrics
        summary: dict[str, float] = {"episodes": len(lengths), "median_length": float(np.median(lengths))}
        for name, values in self.episodes.items():
            summary[name] = float(values.mean())
            summary[f"{name}_se"] = float(values.std(ddof=1) / math.sqrt(len(values))) if len(values) > 1 else math.nan
            if metrics[name].failure:
                summary[f"steps_per_{name}"] = float(lengths.sum() / values.sum()) if values.any() else math.inf
        return summary


def load_results(name: str, measure: str | None = None) -> np.ndarray:
    """Load the stored test scores of all training runs of a bundled agent, as a baseline for your own.

    Args:
        name: A bundled agent.
        measure: The metric, which is any key of `Evaluation.episodes`. It defaults to the environment's primary
            metric: "length", or "routes" on the Route, or "score" in Breakout.

    Returns:
        An array with a row per training seed, and a column per test episode, starting at seed 0.

    Examples:
        >>> from gym_asteroid_dodge import load_results
        >>> load_results("hrl-compact").shape
        (5, 400)
    """
    arrays = load_result_arrays(name)
    measure = measure or get_bundled_agents()[name]["measure"]
    check_names("measure", [measure], [key for key in arrays if not key.startswith(("curve_", "training_"))])
    return arrays[measure]


def load_result_arrays(name: str) -> dict[str, np.ndarray]:
    """Load the metrics, `curve_*` and `training_*` arrays of the bundled agent `name`, each with a row per run."""
    check_names("agent", [name], get_bundled_agents())
    with np.load(ZOO / "results" / f"{name}.npz") as arrays:
        return dict(arrays)


def get_all_metrics() -> dict[str, Measure]:
    """Return the metrics of all environment definitions. For a shared name, the first one registered applies."""
    return _merge_keeping_first(game.all_metrics for game in list_games())


def get_paper_summaries() -> dict[str, Summary]:
    """Return the published results, keyed by the bundled agent that reproduces each."""
    return _merge_keeping_first(game.paper for game in list_games())


def _merge_keeping_first[Value](mappings: Iterable[Mapping[str, Value]]) -> dict[str, Value]:
    merged: dict[str, Value] = {}
    for mapping in mappings:
        for name, value in mapping.items():
            merged.setdefault(name, value)
    return merged


def make_summary_table(summaries: Mapping[str, Summary], config_labels: Mapping[str, str]) -> Rows:
    """Return a row per agent. An agent with the default configuration is followed by its published results."""
    primary_names = [game.score for game in list_games() if game.score in game.measures]
    metrics = get_all_metrics() | {"median_length": Measure("Median", style=",.0f")}
    ordered_names = [*primary_names, "length", "median_length", *metrics]
    columns = {name: metrics[name] for name in ordered_names if any(name in summary for summary in summaries.values())}

    def format_cells(summary: Summary) -> list[str]:
        return [format_metric(summary, name, columns[name].style) if name in summary else "" for name in columns]

    papers = get_paper_summaries()
    rows = [["Agent", *(metric.heading for metric in columns.values()), CONFIG_HEADING]]
    for agent, summary in summaries.items():
        rows.append([agent, *format_cells(summary), config_labels[agent]])
        if agent in papers and not config_labels[agent]:
            rows.append(["(paper)", *format_cells(papers[agent]), ""])
    return drop_empty_last_column(rows)


def make_metrics_table(summary: Summary, game: Game) -> Rows:
    """Return a row per metric in `summary`, starting with the primary metric of `game`."""
    rows = [["Metric", "Mean ± standard error"]]
    for name, metric in ({game.score: game.all_metrics[game.score]} | game.all_metrics).items():
        if name in summary:
            rows.append([metric.heading, format_metric(summary, name, metric.style)])
    return rows


def make_bundled_agents_table() -> Rows:
    descriptions, metrics = yaml.safe_load((ZOO / "descriptions.yml").read_bytes()), get_all_metrics()
    rows = [["Agent", "Environment", "Mean score", "Description"]]
    for name, entry in get_bundled_agents().items():
        metric_name = entry["measure"]
        score = format_metric(entry["summary"], metric_name, metrics[metric_name].style)
        rows.append([name, entry["env_id"], f"{metric_name} {score}", descriptions[name]])
    return rows


def drop_empty_last_column(rows: Rows) -> Rows:
    return rows if any(row[-1] for row in rows[1:]) else [row[:-1] for row in rows]


def format_metric(summary: Summary, name: str, format_spec: str) -> str:
    """Return "mean ± standard error" for the metric `name`, or only the mean if `summary` has no standard error."""
    mean, error = format(summary[name], format_spec), summary.get(f"{name}_se", math.nan)
    return mean if math.isnan(error) else f"{mean.removesuffix('%')} ± {error:{format_spec}}"


def format_steps_per_failure(lengths: Sequence[float], failures: Sequence[float]) -> str:
    """Return the mean number of steps per failure, or "none in STEPS" if there was no failure."""
    step_count, failure_count = math.fsum(lengths), math.fsum(failures)
    return f"{step_count / failure_count:,.0f}" if failure_count else f"none in {step_count:,.0f}"


def format_text_table(rows: Rows, left_aligned: int = 1) -> str:
    """Return `rows` with all but the first `left_aligned` columns right-aligned.

    Cells are never wrapped or truncated, so that the output can be pasted and searched.
    """
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    specs = [f"{'<' if index < left_aligned else '>'}{width}" for index, width in enumerate(widths)]
    separator = ["-" * width for width in widths]
    return "\n".join(
        "  ".join(map(format, row, specs, strict=True)).rstrip() for row in (rows[0], separator, *rows[1:])
    )


def format_markdown_table(rows: Rows) -> str:
    """Return `rows` as Markdown, with numeric columns right-aligned, except for the first."""
    header, *body = ([text.replace("|", r"\|").replace("<", "&lt;") for text in row] for row in rows)
    separator = ["---"]
    for column in range(1, len(header)):
        is_numeric = any(re.match(r"[-+*≥≤ ]*\d", row[column]) for row in body)
        separator.append("---:" if is_numeric else "---")
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, separator, *body))
