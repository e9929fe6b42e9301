"""The Markdown reports and figures of a study and of the benchmark."""

import re
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from gym_asteroid_dodge import __version__
from gym_asteroid_dodge.core.game import Game
from gym_asteroid_dodge.evaluation import plots
from gym_asteroid_dodge.evaluation.plots import Estimate, compute_estimate, compute_iqm
from gym_asteroid_dodge.evaluation.results import (
    CONFIG_HEADING,
    Rows,
    drop_empty_last_column,
    format_markdown_table,
    format_steps_per_failure,
    get_all_metrics,
)
from gym_asteroid_dodge.registration import list_games
from gym_asteroid_dodge.storage.files import write_text
from gym_asteroid_dodge.studies.definition import BENCHMARK_VERSION, Study
from gym_asteroid_dodge.studies.results import Results, Scorecard
from gym_asteroid_dodge.studies.store import REPORT_FILE, SCORECARD_TITLE
from gym_asteroid_dodge.studies.tracks import CEILING, read_tracks

_STUDY_INTRODUCTION = (
    "# Study report\n\n"
    "Each run's score is its mean over the test episodes. Brackets are 95% bootstrap intervals over training seeds. "
    "IQM is the interquartile mean of the runs. Differences pair runs by training seed and episode.\n\n"
    "In the figures, a dot is a run and a bar is the mean of the runs. A curve is their mean validation score, with "
    "its interquartile range. A manager's environment steps continue from its worker's.\n"
)
_SCORECARD_INTRODUCTION = (
    f"{SCORECARD_TITLE}\n\n"
    f"Benchmark version {BENCHMARK_VERSION}, gym-asteroid-dodge {__version__}.\n\n"
    "Scores are normalized so that a random policy gets 0 and the exact planner gets 1. "
    "Brackets are 95% bootstrap intervals over training seeds. "
    "Steps are the most environment steps that one run was seen to train on. "
    "Steps in subprocesses or under JAX are not seen.\n"
)


def write_study_report(study: Study, results: Results, failed_labels: list[str], directory: Path) -> None:
    """Write the report, with a table and a figure for each comparison."""
    sections = []
    for number, (title, variants, metric) in enumerate(iter_comparisons(study, results), 1):
        stem = f"{number}-{_slugify(title)}"
        plots.save_all_formats(make_comparison_figure(results, variants, metric), directory / stem)
        table = format_markdown_table(make_comparison_table(results, variants, metric))
        sections.append(f"## {title}\n\n{table}\n![{title}]({stem}.png)\n")
    _write_report(directory, _STUDY_INTRODUCTION, failed_labels, sections)


def write_benchmark_report(
    scorecard: Scorecard, tracks: Sequence[str], failed_labels: list[str], directory: Path
) -> None:
    plots.save_all_formats(_make_scorecard_figure(scorecard, tracks), directory / "scorecard")
    sections = [format_markdown_table(make_scorecard_table(scorecard, tracks)), "![The scores](scorecard.png)\n"]
    for name in tracks:
        track = read_tracks()[name]
        if track.levels:
            table = format_markdown_table(make_level_table(scorecard, name))
            sections.append(f"## {track.title}, by {' and '.join(track.levels)}\n\n{table}")
    _write_report(directory, _SCORECARD_INTRODUCTION, failed_labels, sections)


def _write_report(directory: Path, introduction: str, failed_labels: list[str], sections: list[str]) -> None:
    if failed_labels:
        introduction += (
            f"\n**These runs failed, and are missing from every figure below:** {'; '.join(failed_labels)}.\n"
        )
    write_text(directory / REPORT_FILE, "\n".join([introduction, *sections]))


def iter_comparisons(study: Study, results: Results) -> Iterator[tuple[str, list[str], str]]:
    """Yield each comparison's title, variants with results, and metric. The default is one per environment."""
    comparisons = study.config.comparisons or {"": list(study.config.variants)}
    for title, variants in comparisons.items():
        games = {name: study.games[name] or _infer_game(results, name) for name in variants if name in results.trials}
        for game in dict.fromkeys(games.values()):
            yield title or game.score, [name for name in games if games[name] is game], game.score


def _infer_game(results: Results, variant: str) -> Game:
    """Return the environment definition whose metrics best match those recorded for `variant`."""
    metrics = _get_recorded_metrics(results, variant)
    return max(list_games(), key=lambda game: len(game.measures.keys() & metrics))


def _get_recorded_metrics(results: Results, variant: str) -> set[str]:
    return set(next(iter(results.trials[variant].values())).episodes)


def _slugify(title: str) -> str:
    """Return `title` without punctuation, short enough for a file name."""
    return re.sub(r"[\s.,=+()/:?-]+", "-", title.lower()).strip("-").encode()[:200].decode(errors="ignore")


def make_comparison_table(results: Results, variants: list[str], metric: str) -> Rows:
    baseline = variants[0]
    recorded = _get_recorded_metrics(results, baseline)
    failure_metrics = [name for name, spec in get_all_metrics().items() if spec.failure and name in recorded]
    header = ["Variant", "Runs", f"Mean {metric}", "IQM", "Difference from the first"]
    rows = [[*header, *(f"Steps per {name}" for name in failure_metrics), CONFIG_HEADING]]
    for variant in variants:
        scores = results.get_matrix(variant, metric).mean(axis=1)
        mean, iqm = (format_estimate(compute_estimate(scores, statistic)) for statistic in (np.mean, compute_iqm))
        difference = "" if variant == baseline else format_paired_difference(results, variant, baseline, metric)
        rates = [_format_failure_rate(results, variant, name) for name in failure_metrics]
        rows.append([variant, str(len(scores)), mean, iqm, difference, *rates, results.get_config_label(variant)])
    return drop_empty_last_column(rows)


def _format_failure_rate(results: Results, variant: str, failure_metric: str) -> str:
    lengths, failures = results.get_matrix(variant, "length"), results.get_matrix(variant, failure_metric)
    if (lengths == lengths[0]).all():  # identical runs are one sample
        lengths, failures = lengths[0], failures[0]
    return format_steps_per_failure(lengths.ravel().tolist(), failures.ravel().tolist())


def make_comparison_figure(results: Results, variants: list[str], metric: str) -> Figure:
    """Return a figure with each run's score and, in a second panel, the learning curves if there are any."""
    scores = {name: results.get_matrix(name, metric).mean(axis=1) for name in variants}
    curves = {
        name: [(curve["paddle_steps"], curve["score"]) for curve in results.get_curves(name).values()]
        for name in variants
    }
    has_curves = any(curves.values())
    height = max(2.8, 1.2 + 0.36 * len(variants))
    figure, panels = plots.make_figure(2 if has_curves else 1, width=11 if has_curves else 6, height=height)
    plots.draw_strip_plot(panels[0], scores, f"Test {metric} of each run", 36)
    if has_curves:
        plots.draw_curves(panels[1], curves, plots.ENV_STEPS_LABEL, f"Validation {metric}")
        panels[1].locator_params(axis="x", nbins=5)
        plots.add_legend(panels[1])
    return figure


def format_paired_difference(results: Results, variant: str, baseline: str, metric: str) -> str:
    """Return the mean difference of `variant` from `baseline`, with runs paired by training seed.

    If either has only one run, that run is paired with every run of the other.
    """
    trials, baseline_trials = results.trials[variant], results.trials[baseline]
    if len(trials) == 1 or len(baseline_trials) == 1:
        pairs = list(product(trials.values(), baseline_trials.values()))
    else:
        pairs = [(trial, baseline_trials[seed]) for seed, trial in trials.items() if seed in baseline_trials]
    differences = []
    for trial, baseline_trial in pairs:
        values, baseline_values = trial.episodes[metric], baseline_trial.episodes[metric]
        shared_count = min(len(values), len(baseline_values))
        differences.append(values[:shared_count].mean() - baseline_values[:shared_count].mean())
    return format_estimate(compute_estimate(np.array(differences)), "+") if differences else ""


def format_estimate(estimate: Estimate, sign: str = "", decimals: int = 1) -> str:
    """Return "value [low, high]", or only the value if the interval has no width. Large values have no decimals."""
    format_spec = f"{sign}z,.{0 if max(map(abs, estimate)) >= 50 else decimals}f"
    value, low, high = (format(number, format_spec) for number in estimate)
    return value if estimate.low == estimate.high else f"{value} [{low}, {high}]"


def make_scorecard_table(scorecard: Scorecard, tracks: Sequence[str]) -> Rows:
    rows = [["Track", "Method", "Seeds", "Score", "Test mean", "Steps", "Our subgoals", "Notes"]]
    for track in tracks:
        metric = read_tracks()[track].metric
        format_spec = get_all_metrics()[metric].style
        for method in scorecard.rank_methods(track):
            scores = scorecard.get_scores(track, method).mean(axis=1)
            score = format_estimate(compute_estimate(scores), decimals=2)
            mean, ceiling = (format(scorecard.get_means(track, name).mean(), format_spec) for name in (method, CEILING))
            # A mean over levels would weight them differently than the score does.
            test_mean = "" if read_tracks()[track].levels else f"{metric} {mean} of {ceiling}"
            steps, subgoals, notes = scorecard.get_audit(track, method)
            rows.append(
                [track, method, str(len(scores)), score, test_mean, f"{steps:,}", "yes" if subgoals else "no", notes]
            )
    return drop_empty_last_column(rows)


def make_level_table(scorecard: Scorecard, track: str) -> Rows:
    """Return each method's score at each level of `track`."""
    rows = [["Method", *read_tracks()[track].level_settings]]
    for method in scorecard.rank_methods(track):
        estimates = map(compute_estimate, scorecard.get_scores(track, method).T)
        rows.append([method, *(format_estimate(estimate, decimals=2) for estimate in estimates)])
    return rows


def _make_scorecard_figure(scorecard: Scorecard, tracks: Sequence[str]) -> Figure:
    """Return a figure with one panel per track. A user's methods have a different color from the baselines."""
    rankings = {name: scorecard.rank_methods(name) for name in tracks}
    row_counts = [max(len(methods), 1) for methods in rankings.values()]
    figure, panels = plots.make_stacked_figure(row_counts, height=1.2 + 0.4 * len(row_counts) + 0.28 * sum(row_counts))
    for axes, (name, methods), row_count in zip(panels, rankings.items(), row_counts, strict=True):
        track = read_tracks()[name]
        for row, method in enumerate(methods):
            scores = scorecard.get_scores(name, method).mean(axis=1)
            color = plots.COLORS[0 if method in track.baselines else 1]
            mean, low, high = compute_estimate(scores)
            axes.scatter(scores, [row] * len(scores), 26, color, alpha=0.45, linewidths=0)
            axes.errorbar(mean, row, xerr=[[abs(mean - low)], [abs(high - mean)]], fmt="|k", markersize=11, capsize=3)
        labels = [method + " †" * bool(scorecard.get_audit(name, method).notes) for method in methods]
        axes.set_yticks(range(len(methods)), labels, parse_math=False)
        axes.set_ylim(row_count - 0.4, -0.6)
        axes.set_title(f"{track.title}, {track.steps:,} environment steps", loc="left", fontsize="medium")
        axes.update_datalim([(0, 0), (1, 0)])
    panels[-1].set_xlabel("Score: a dot for each training seed, and their mean with its 95% interval")
    figure.suptitle(f"Benchmark version {BENCHMARK_VERSION}. † marks a method with notes in the report.", size="medium")
    return figure
