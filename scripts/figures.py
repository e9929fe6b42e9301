"""The docs' plots and animations."""

from typing import Any, NamedTuple

import numpy as np

from benchmarks.report import format_quantity
from gym_asteroid_dodge import load_agent
from gym_asteroid_dodge.core.rendering import pygame, tile_frames
from gym_asteroid_dodge.dodge.game import PAPER_RESULTS
from gym_asteroid_dodge.evaluation import plots
from gym_asteroid_dodge.evaluation.plots import Estimate, compute_estimate
from gym_asteroid_dodge.evaluation.results import load_result_arrays, load_results
from gym_asteroid_dodge.studies.report import format_estimate, format_paired_difference, iter_comparisons
from gym_asteroid_dodge.viewing import record
from gym_asteroid_dodge.viewing.runner import EpisodeRunner
from scripts.route_budgets import BUDGETS, EXPERIMENTS, load_scores
from scripts.stored import PAIRS, ROOT, load_study

IMAGES = ROOT / "docs/images"
# For each study, the title of each plotted comparison and its heading in the plot.
ABLATIONS = {
    "hierarchy": {
        "Bonus": "No subgoal",
        "Joint training": "Joint training",
        "Learned features": "Learned features, compact worker",
        "Learned features for reach": "Learned features, reach worker",
        "Appendix A": "Appendix A",
        "Wide game": "Wide paddle",
    },
    "landing": {"length": "Landing size, steps by positions"},
}
BREAKOUT_COMPARISONS = {
    "breakout": {
        "Poster settings": "Poster's configuration",
        "Our settings": "Our configuration",
        "Trace decay": "Trace decay",
        "Replay size": "Replay size",
        "Feature set": "SARSA's features",
    }
}


class IntervalRow(NamedTuple):
    """A row of a forest plot: one estimate for each series, and the text in the columns beside it."""

    label: str
    estimates: list[Estimate]
    cells: list[str]


def save_figures() -> None:
    record(["flat", "hrl-compact", "tuned"], IMAGES / "agents.gif", steps=150, overwrite=True)
    plot_learning_curves()
    plot_score_against_time()
    plot_managers()
    plot_comparisons(ABLATIONS, "Mean test length", "ablations.png")
    plot_comparisons(BREAKOUT_COMPARISONS, "Mean test score", "breakout-study.png")
    render_route()
    render_explanations()
    pygame.image.save(
        _run_steps(2_000, EpisodeRunner.from_agent(load_agent("breakout-sarsa"), 0)).draw("breakout-sarsa"),
        IMAGES / "breakout.png",
    )
    plot_route_budgets()


def plot_learning_curves() -> None:
    figure, (axes,) = plots.make_figure(width=8, height=3.6)
    _, results = load_study("hierarchy")
    curves = {
        name: [(curve["paddle_steps"], curve["score"]) for curve in results.get_curves(name).values()]
        for name in PAPER_RESULTS
    }
    plots.draw_curves(axes, curves, "Environment steps of training", "Validation length")
    plots.add_legend(axes)
    plots.save_figure(figure, IMAGES / "learning-curves.png")


def plot_score_against_time() -> None:
    curves = {name: _get_curves_by_time(name) for name in (*PAPER_RESULTS, "pixels", "tuned")}
    quick_curves = load_study("landing")[1].get_curves("8 by 9")
    curves["quick"] = [(curve["seconds"], curve["score"]) for curve in quick_curves.values()]
    figure, (axes,) = plots.make_figure(width=8)
    plots.draw_curves(axes, curves, "Training time on one core, in seconds", "Validation length")
    for level, label, style in (
        (PAPER_RESULTS["hrl-compact"]["length"], "the paper's best", ":"),
        (load_results("planner").mean(), "planner", "--"),
    ):
        axes.axhline(level, color="0.4", linestyle=style, linewidth=1, label=label)
    axes.set_xscale("symlog", linthresh=1)
    axes.set_xlim(left=0)
    plots.add_legend(axes)
    plots.save_figure(figure, IMAGES / "score-against-time.png")


def plot_managers() -> None:
    """Plot each worker on random subgoals and under its manager."""
    _, results = load_study("hierarchy")

    def make_row(label: str, worker: str, hierarchy: str) -> IntervalRow:
        estimates = [compute_estimate(results.get_matrix(name, "length").mean(axis=1)) for name in (hierarchy, worker)]
        gain = format_paired_difference(results, hierarchy, worker, "length")
        fractions = [f"{results.get_matrix(hierarchy, metric).mean():.0%}" for metric in ("in_region", "collision")]
        return IntervalRow(label, estimates, [f"{estimates[0].value:,.0f}", gain, *fractions])

    groups = {title: [make_row(label, *pair) for label, pair in pairs.items()] for title, pairs in PAIRS.items()}
    columns = {"Mean": 1.25, "Manager's gain": 2.0, "In region": 2.35, "Collision": 2.7}
    _plot_intervals(groups, columns, "Mean test length", "managers.png", ("under its manager", "on random subgoals"))


def plot_comparisons(headings: dict[str, dict[str, str]], x_label: str, file_name: str) -> None:
    """Plot each variant's mean, with its paired difference from the first variant of its comparison."""
    groups: dict[str, list[IntervalRow]] = {}
    for study_name, titles in headings.items():
        plan, results = load_study(study_name)
        by_title = {title: (names, metric) for title, names, metric in iter_comparisons(plan, results)}
        for title, heading in titles.items():
            names, metric = by_title[title]
            groups[heading] = []
            for name in names:
                mean = compute_estimate(results.get_matrix(name, metric).mean(axis=1))
                difference = "" if name == names[0] else format_paired_difference(results, name, names[0], metric)
                groups[heading].append(IntervalRow(name, [mean], [format_estimate(mean), difference]))
    _plot_intervals(groups, {"Mean": 1.55, "Difference": 2.15}, x_label, file_name)


def render_route() -> None:
    frames = []
    for show_route in (False, True):
        runner = _run_steps(342, EpisodeRunner.from_agent(load_agent("hrl-route", show_route=show_route), seed=1))
        frames.append(runner.draw("show_route" if show_route else "hrl-route"))
    pygame.image.save(tile_frames(frames), IMAGES / "route.png")


def render_explanations() -> None:
    for name, steps in (("tuned", 52), ("hrl-compact", 64)):
        pygame.image.save(
            _run_steps(steps, EpisodeRunner.from_agent(load_agent(name), 0, explain=True)).draw(name),
            IMAGES / f"explain-{name}.png",
        )


def _run_steps(steps: int, runner: EpisodeRunner) -> EpisodeRunner:
    for _ in range(steps):
        runner.step()
    return runner


def plot_route_budgets() -> None:
    """Plot the score of each flat and hierarchical method against its step budget."""
    figure, (axes,) = plots.make_figure(width=8, height=3.6)
    for index, experiment in enumerate(name for name, (*_, budgets) in EXPERIMENTS.items() if budgets == BUDGETS):
        means, lows, highs = np.array([compute_estimate(load_scores(experiment, budget)) for budget in BUDGETS]).T
        color, line_style = plots.COLORS[index // 2], ("-", "--")[index % 2]
        axes.plot(BUDGETS, means, line_style, marker="os"[index % 2], color=color, label=experiment)
        axes.fill_between(BUDGETS, lows, highs, color=color, alpha=0.13, linewidth=0)
    axes.set(xscale="log", xlabel=plots.ENV_STEPS_LABEL, ylabel="Score on 8 stops", ylim=(-0.03, 1.03))
    axes.set_xticks(BUDGETS, map(format_quantity, BUDGETS))
    plots.add_legend(axes)
    plots.save_figure(figure, IMAGES / "route-budgets.png")


def _plot_intervals(
    groups: dict[str, list[IntervalRow]],
    columns: dict[str, float],
    x_label: str,
    file_name: str,
    series_labels: tuple[str, ...] = (),
) -> None:
    """Save a forest plot. `columns` maps each text column's heading to its right edge, in axes coordinates."""
    lines = [line for heading, rows in groups.items() for line in (IntervalRow(heading, [], []), *rows)]
    figure, (axes,) = plots.make_figure(width=9.5, height=0.9 + 0.22 * len(lines))
    figure.set_layout_engine("none")
    bottom = 2.6 / len(lines)
    axes.set_position((0.3, bottom, 0.69 / max(columns.values()), 0.99 - bottom))
    text_style: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "ha": "right", "va": "center"}
    for y, line in enumerate(lines):
        axes.text(-0.03, y, line.label, weight="normal" if line.estimates else "bold", **text_style)
        for index, (value, low, high) in enumerate(line.estimates):
            style: dict[str, Any] = {"color": plots.COLORS[index], "markersize": 4}
            axes.errorbar(value, y + 0.25 * index, xerr=[[value - low], [high - value]], fmt="o", **style)
        for x, cell in zip(columns.values(), line.cells, strict=False):
            axes.text(x, y, cell, **text_style)
    for heading, x in columns.items():
        axes.text(x, 0, heading, weight="bold", **text_style)
    if series_labels:
        handles = [container[0] for container in axes.containers[: len(series_labels)]]
        figure.legend(handles, series_labels, loc="lower right", ncols=2, frameon=False)
    axes.set(xlabel=x_label, xlim=(0, None), ylim=(len(lines) - 0.3, -0.5), yticks=[])
    plots.save_figure(figure, IMAGES / file_name)


def _get_curves_by_time(name: str) -> list[plots.Curve]:
    """Return a bundled agent's learning curves over seconds. A manager's curve starts where its worker's ends."""
    stored, curves = load_result_arrays(name), []
    for seed in stored["training_seed"]:
        rows = stored["curve_seed"] == seed
        seconds, scores, is_manager = (stored[f"curve_{each}"][rows] for each in ("seconds", "score", "component"))
        curves.append((seconds + is_manager * seconds[is_manager == 0][-1], scores))
    return curves
