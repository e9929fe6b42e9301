"""Bootstrap confidence intervals, and Matplotlib figures."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text
from matplotlib.ticker import EngFormatter
from scipy import stats

from gym_asteroid_dodge.storage.files import atomic_write

RESAMPLE_COUNT = 5_000
ENV_STEPS_LABEL = "Environment steps of training"
# Okabe and Ito's colorblind-safe palette, with gray in place of its pale yellow.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_LINE_STYLES = ("-", "--", ":", "-.")  # these distinguish curves of the same color
_MAX_POINTS_PER_ROW = 2_000

Curve = tuple[np.ndarray, np.ndarray]  # x and y values


class Estimate(NamedTuple):
    """A point estimate and its 95% confidence interval, which has zero width if all scores are equal."""

    value: float
    low: float
    high: float


def compute_iqm(scores: np.ndarray, axis: int = -1) -> Any:
    """Return the interquartile mean of `scores`."""
    return stats.trim_mean(scores, 0.25, axis=axis)


def compute_estimate(scores: np.ndarray, statistic: Callable[..., Any] = np.mean) -> Estimate:
    """Return `statistic` of `scores`, one per training seed, with a percentile bootstrap interval."""
    value = float(statistic(scores))
    if np.ptp(scores) == 0:
        return Estimate(value, value, value)
    bootstrap = stats.bootstrap((scores,), statistic, n_resamples=RESAMPLE_COUNT, method="percentile", random_state=0)
    return Estimate(value, *map(float, bootstrap.confidence_interval))


def check_plot_path(path: Path) -> None:
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"plot must have an image extension such as .png, .svg or .pdf, got {path.name}")


def make_figure(column_count: int = 1, width: float = 7, height: float = 4) -> tuple[Figure, list[Axes]]:
    """Return a figure, and its `column_count` axes in one row."""
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, _style_axes(figure.subplots(1, column_count, squeeze=False).flat)


def make_stacked_figure(heights: Sequence[float], width: float = 7, height: float = 4) -> tuple[Figure, list[Axes]]:
    """Return a figure, and one column of axes that share the x-axis and have the relative `heights`."""
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, _style_axes(figure.subplots(len(heights), 1, squeeze=False, sharex=True, height_ratios=heights).flat)


def _style_axes(panels: Iterable[Axes]) -> list[Axes]:
    panels = list(panels)
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="0.92")
        axes.set_axisbelow(True)
        axes.set_prop_cycle(color=COLORS)
    return panels


def save_figure(figure: Figure, path: Path, dpi: int = 110) -> None:
    # Publishers require TrueType fonts in a PDF, and Matplotlib's default is Type 3.
    # If no installed font has some character, an SVG stores text instead of paths, for the viewer's fonts to render.
    params: dict[Any, Any] = {"pdf.fonttype": 42, "svg.fonttype": "path" if _add_fallback_fonts(figure) else "none"}
    with atomic_write(path) as temporary_path, rc_context(params):
        figure.savefig(temporary_path, dpi=dpi)


def _add_fallback_fonts(figure: Figure) -> bool:
    """Give each text the installed fonts that its characters need, and return whether all characters have one."""
    is_complete = True
    for text in figure.findobj(Text):
        fonts = {character: _find_font(character) for character in text.get_text() if not character.isascii()}
        text.set_fontfamily([*dict.fromkeys([*text.get_fontfamily(), *filter(None, fonts.values())])])
        is_complete &= all(fonts.values())
    return is_complete


@cache
def _find_font(character: str) -> str | None:
    """Return the name of an upright font that has `character`, preferring Matplotlib's own."""
    upright = (font for font in fontManager.ttflist if font.style == "normal" and "Last Resort" not in font.name)
    fonts = sorted(upright, key=lambda font: (font.name != "DejaVu Sans", "Sans" not in font.name, font.name))
    return next((font.name for font in fonts if FT2Font(font.fname).get_char_index(ord(character))), None)


def save_all_formats(figure: Figure, stem: Path) -> None:
    """Save `figure` as PNG, PDF and SVG, appending each extension to `stem`."""
    for suffix in (".png", ".pdf", ".svg"):
        save_figure(figure, stem.with_name(stem.name + suffix), dpi=200)
        figure.set_layout_engine("none")  # reuse the first layout, which takes longer than rendering


def _get_color(index: int) -> str:
    return COLORS[index % len(COLORS)]


def add_legend(axes: Axes) -> None:
    """Add the legend of `axes` to the right of its figure, where it covers no data."""
    if figure := axes.get_figure():
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)


def draw_strip_plot(axes: Axes, values: dict[str, np.ndarray], label: str, size: float = 14) -> None:
    """Draw a row of jittered points for each entry of `values`, from the top down, with a bar at their mean."""
    rng = np.random.default_rng(0)
    for row, samples in enumerate(values.values()):
        x = samples[:_MAX_POINTS_PER_ROW]
        axes.scatter(x, row + rng.uniform(-0.22, 0.22, len(x)), size, _get_color(row), alpha=0.6, linewidths=0)
        axes.vlines(samples.mean(), row - 0.36, row + 0.36, "black")
    axes.set_yticks(range(len(values)), list(values), parse_math=False)
    axes.set(xlabel=label, ylim=(len(values) - 0.5, -0.5))
    axes.set_xlim(left=min(axes.dataLim.xmin, 0))


def draw_curves(axes: Axes, curves: dict[str, list[Curve]], x_label: str, y_label: str) -> None:
    """Draw the mean of each entry's curves, with a band over their interquartile range."""
    for index, (name, runs) in enumerate(curves.items()):
        if not runs:
            continue
        grid = np.unique(np.concatenate([x for x, _ in runs]))
        grid = grid[grid >= max(x[0] for x, _ in runs)]
        values = np.array([np.interp(grid, x, y) for x, y in runs])
        color, line_style = _get_color(index), _LINE_STYLES[index // len(COLORS) % len(_LINE_STYLES)]
        axes.plot(grid, values.mean(axis=0), line_style, marker="o" if len(grid) == 1 else "", color=color, label=name)
        axes.fill_between(grid, *np.quantile(values, [0.25, 0.75], axis=0), color=color, alpha=0.13, linewidth=0)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_ylim(bottom=min(axes.dataLim.ymin, 0))


def plot_distributions(scores: dict[str, np.ndarray], label: str, path: Path) -> None:
    """Save a strip plot of each agent's episode `scores` to `path`."""
    figure, (axes,) = make_figure(height=1.2 + 0.42 * len(scores))
    draw_strip_plot(axes, scores, f"{label} per episode (points) and mean (bar)")
    save_figure(figure, path)
