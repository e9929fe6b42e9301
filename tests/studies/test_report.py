"""The statistics, tables and figures of a study's report."""

import unicodedata

import numpy as np
import pytest

from gym_asteroid_dodge.evaluation.plots import COLORS, ENV_STEPS_LABEL, compute_estimate, compute_iqm
from gym_asteroid_dodge.studies import run_study
from gym_asteroid_dodge.studies.report import make_comparison_figure, make_comparison_table
from gym_asteroid_dodge.studies.results import Results
from tests.studies.helpers import write_study


def test_report_has_table_figures_and_nondefault_settings(tmp_path):
    variant = "{agent: breakout-sarsa, env_id: AsteroidDodgeLanding-v0, steps: 1000, settings: {max_rocks: 16}}"
    run_study(write_study(tmp_path, variant, "[1, 2, 3]"), tmp_path / "out", jobs=1)
    report = (tmp_path / "out/report.md").read_text()
    assert "| one | 3 |" in report and "max_rocks=16 |" in report
    assert (tmp_path / "out/results.csv").read_text().count("max_rocks=16") == 3 * 2
    assert (tmp_path / "out/1-length.png").exists()
    assert ENV_STEPS_LABEL.encode() in (tmp_path / "out/1-length.svg").read_bytes()
    assert b"/Type3" not in (tmp_path / "out/1-length.pdf").read_bytes()


@pytest.mark.filterwarnings("ignore:Glyph")
def test_report_preserves_unicode_names(tmp_path):
    names = ["\u0939\u093f\u0928\u094d\u0926\u0940", "\u0e19\u0e49\u0e33", unicodedata.normalize("NFD", "café")]
    variants = ", ".join(f"{name}: {{agent: stay}}" for name in names)
    comparison = f"{names[0]}: [{names[0]}, {names[1]}, café]"
    text = f"{{seeds: [1], episodes: 1, variants: {{{variants}}}, comparisons: {{{comparison}}}}}"
    (tmp_path / "study.yml").write_text(text, encoding="utf-8")
    run_study(tmp_path / "study.yml", tmp_path / "out", jobs=1)
    for file_name in ("results.csv", "report.md", f"1-{names[0]}.svg"):
        assert all(name in (tmp_path / "out" / file_name).read_text(encoding="utf-8") for name in names)


def test_figure_distinguishes_more_variants_than_colors():
    results, names = Results(), [f"variant {index}" for index in range(len(COLORS) + 1)]
    for name in names:
        results.add(name, 1, {"length": np.ones(2)}, [{"paddle_steps": [0, 10], "score": [-5, 5]}])
    figure = make_comparison_figure(results, names, "length")
    styles = {(line.get_color(), line.get_linestyle()) for line in figure.axes[1].lines}
    assert len(styles) == len(names)
    assert {color for color, _ in styles} == set(COLORS)
    assert [text.get_text() for text in figure.legends[0].texts] == names
    assert figure.axes[1].get_ylim()[0] <= -5


def test_iqm_ignores_outliers():
    assert compute_estimate(np.array([0.0, 1, 2, 3, 4, 5, 6, 100]), compute_iqm).value == 3.5


def test_bootstrap_interval_matches_normal_approximation():
    samples = np.random.default_rng(0).normal(size=400)
    value, low, high = compute_estimate(samples)
    assert (value - low, high - value) == pytest.approx((1.96 * samples.std() / 20,) * 2, rel=0.06)


def test_differences_are_paired_by_seed():
    results = Results()
    for seed, score in enumerate([100, 500, 900]):
        results.add("a", seed, {"length": np.ones(2), "score": np.full(2, score)}, [])
        results.add("b", 2 - seed, {"length": np.ones(2), "score": np.full(2, 1007 - score)}, [])
    assert make_comparison_table(results, ["a", "b"], "score")[2][-1] == "+7.0"
    # A single run is paired with all three.
    results.add("single", 0, {"length": np.ones(2), "score": np.full(2, 510)}, [])
    assert make_comparison_table(results, ["a", "single"], "score")[2][-1].startswith("+10 [")
