"""The docs' tables. `tabulate_NAME` fills the block `<!-- table: NAME -->`."""

from collections.abc import Callable

import gymnasium as gym
import numpy as np
from scipy import stats

from benchmarks.report import format_quantity, format_ratio, make_section_table
from gym_asteroid_dodge.dodge.game import PAPER_RESULTS
from gym_asteroid_dodge.evaluation.config import format_config
from gym_asteroid_dodge.evaluation.plots import Estimate, compute_estimate
from gym_asteroid_dodge.evaluation.results import (
    Rows,
    format_steps_per_failure,
    get_all_metrics,
    load_result_arrays,
    load_results,
    make_summary_table,
)
from gym_asteroid_dodge.registration import IDS
from gym_asteroid_dodge.storage.sources import get_bundled_agents
from gym_asteroid_dodge.studies.report import format_estimate, make_level_table, make_scorecard_table
from gym_asteroid_dodge.studies.results import Scorecard
from gym_asteroid_dodge.studies.tracks import read_tracks
from scripts.route_budgets import EXPERIMENTS, load_scores
from scripts.stored import BENCHMARK_RUNS, load_benchmark, load_benchmark_rows, load_study

# Read off the plot in Berges, Pryzant and Rao's poster.
POSTER = {
    "random": 1.45,
    "q-table": 1.4,
    "q-linear": 30,
    "q-replay": 27,
    "sarsa": 78,
    "sarsa-lambda": 13,
    "q-network": 2.2,
    "policy-gradient": 3.5,
}
# The README's speed rows: each label, and its row in the benchmarks' "pufferlib" section.
HEADLINES = {
    "`AsteroidDodge-v0` (65 values), 64": "AsteroidDodge-v0 (65 values) x 64",
    "`AsteroidDodge-v0` (65 values), 1,024": "AsteroidDodge-v0 (65 values) x 1,024",
    "`AsteroidDodgeLanding-v0` (73 values), 1,024": "AsteroidDodgeLanding-v0 (73 values) x 1,024",
    "`PaddleBreakout-v0` (59 values), 1,024": "PaddleBreakout-v0 (59 values) x 1,024",
}


def tabulate_ids() -> Rows:
    rows = [["ID", "Observation", "Actions", "Reward threshold"]]
    for env_id, entry in IDS.items():
        env = gym.make(env_id)
        shape = " x ".join(map(str, env.observation_space.shape or ["Dict"]))
        threshold = "" if entry.reward_threshold is None else f"{entry.reward_threshold:g}"
        rows.append([f"`{env_id}`", shape, str(env.action_space.n), threshold])  # type: ignore[attr-defined]
    return rows


def tabulate_scores(*names: str) -> Rows:
    entries = {name: get_bundled_agents()[name] for name in names}
    conditions = {name: format_config(entry["env_id"], {}) for name, entry in entries.items()}
    return make_summary_table({name: entry["summary"] for name, entry in entries.items()}, conditions)


def tabulate_headline_scores(*names: str) -> Rows:
    rows = [["Agent", "Steps, of at most 2,000", "In the paper"]]
    for name in names:
        summaries = get_bundled_agents()[name]["summary"], PAPER_RESULTS.get(name)
        lengths = (f"{summary['length']:,.0f} ± {summary['length_se']:.0f}" if summary else "" for summary in summaries)
        rows.append([f"`{name}`", *lengths])
    return rows


def tabulate_breakout_scores() -> Rows:
    names = [name for name in get_bundled_agents() if name.startswith("breakout-") and name != "breakout-random"]
    header, *rows = tabulate_scores(*names)
    indices = [header.index(heading) for heading in ("Agent", "Score", "Cleared")]
    return [[row[index] for index in indices] for row in (header, *rows)]


def tabulate_training_runs(*names: str) -> Rows:
    rows = [["Agent", "Each training seed", "Episodes", "Time"]]
    for name in names:
        stored, results = load_result_arrays(name), load_results(name)
        is_bundled = stored["training_seed"] == get_bundled_agents()[name]["training_seed"]
        style = get_all_metrics()[get_bundled_agents()[name]["measure"]].style
        runs = [
            f"**{mean:{style}}**" if bold else f"{mean:{style}}"
            for mean, bold in zip(results.mean(axis=1), is_bundled, strict=True)
        ]
        seconds = float(np.median(stored["training_seconds"]))
        rows.append([name, "; ".join(runs), str(results.shape[1]), f"{format_quantity(seconds)} s"])
    return rows


def tabulate_long_tests(*names: str) -> Rows:
    tests = {name: get_bundled_agents()[name]["long_test"] for name in names}
    if "score" in tests[names[0]]:
        rows = [
            [name, f"{test['episodes']:,}", f"{test['score'] / test['episodes']:,.1f}", f"{test['cleared']:,}"]
            for name, test in tests.items()
        ]
        return [["Agent", "Episodes", "Mean score", "Boards cleared"], *rows]
    rows = [
        [
            name,
            f"{test['length']:,}",
            str(test["collision"]),
            format_steps_per_failure([test["length"]], [test["collision"]]),
        ]
        for name, test in tests.items()
    ]
    return [["Agent", "Steps", "Collisions", "Steps per collision"], *rows]


def tabulate_dqn_comparison() -> Rows:
    """Compare the two DQN implementations. They share no random numbers, so the difference is unpaired."""
    rows = [["Agent", "RL Zoo", "`--fast`", "Difference"]]
    for name in PAPER_RESULTS:
        rl_zoo = load_results(name).mean(axis=1)
        fast = load_study("hierarchy")[1].get_matrix(name, "length").mean(axis=1)
        error = stats.ttest_ind(fast, rl_zoo, equal_var=False).confidence_interval()
        difference = Estimate(fast.mean() - rl_zoo.mean(), error.low, error.high)
        rows.append(
            [
                name,
                format_estimate(compute_estimate(rl_zoo)),
                format_estimate(compute_estimate(fast)),
                format_estimate(difference, "+"),
            ]
        )
    return rows


def tabulate_recipes(*names: str) -> Rows:
    plan, results = load_study("recipes")
    rows = [["Agent", "Each training seed", "Steps", "Time"]]
    for name in names:
        job, means = plan.config.variants[name].plan_runs(0)[0].job, results.get_matrix(name, "length").mean(axis=1)
        seconds = float(np.median([curve["seconds"][-1] for curve in results.get_curves(name).values()]))
        rows.append(
            [
                name,
                "; ".join(f"{mean:,.0f}" for mean in means),
                format_quantity(job.steps),
                f"{format_quantity(seconds)} s",
            ]
        )
    return rows


def tabulate_look_ahead() -> Rows:
    _, results = load_study("hierarchy")
    depths = (2, 4, 8, 16, 32)
    rows = [["Look-ahead", *map(str, depths)]]
    for label, prefix in (("Default", ""), ("Wide", "wide, ")):
        lengths = (results.get_matrix(f"{prefix}look-ahead {depth}", "length").mean() for depth in depths)
        rows.append([label, *(f"{length:,.0f}" for length in lengths)])
    return rows


def tabulate_poster() -> Rows:
    return [list(POSTER), [f"{score:g}" for score in POSTER.values()]]


def tabulate_speed(*sections: str) -> Rows:
    return make_section_table(sections[0], [row for section in sections for row in load_benchmark_rows(section)])


def tabulate_headline_speed() -> Rows:
    measured = {row.name: row for row in load_benchmark_rows("pufferlib")}
    rows = [
        [label, format_quantity(measured[name].value), format_ratio(measured[name].ratio or 0)]
        for label, name in HEADLINES.items()
    ]
    return [["ID, `num_envs`", "Steps per second", "Ratio"], *rows]


def tabulate_headline_learning() -> Rows:
    measured = {row.name: row for row in load_benchmark_rows("ppo")}
    rows = [["Command", "Learning", "Whole command", "Steps per collision, worst of 5 seeds"]]
    for name in ("tuned", "tuned --fast", "quick-ppo --fast"):
        learning, command, score = (measured[f"{name}, {key}"].value for key in ("learning", "command", "worst seed"))
        rows.append([f"`train {name}`", f"{learning:.1f} s", f"{command:.1f} s", format_quantity(score)])
    return rows


def tabulate_scorecard() -> Rows:
    return make_scorecard_table(Scorecard.read(), list(read_tracks()))


def tabulate_route_levels() -> Rows:
    return make_level_table(Scorecard.read(), "route")


def tabulate_route_controls() -> Rows:
    rows = [["Control", "Stops", "Steps", "Score"]]
    for name, (*_, stops, budgets) in EXPERIMENTS.items():
        if len(budgets) == 1:
            score = format_estimate(compute_estimate(load_scores(name, *budgets)), decimals=2)
            rows.append([name, str(stops), f"{budgets[0]:,}", score])
    return rows


def tabulate_tracks() -> Rows:
    rows, stored = [["Track", "Step budget", "Our best trained score"]], Scorecard.read()
    for name, track in read_tracks().items():
        best = next(method for method in stored.rank_methods(name) if stored.get_audit(name, method).paddle_steps)
        rows.append([f"`{name}`", f"{track.steps:,}", f"{stored.get_scores(name, best).mean():.2f}"])
    return rows


def tabulate_machine() -> Rows:
    libraries = "python", "numpy", "numba", "gymnasium", "jax", "torch"
    rows = [["Run", "Machine", *libraries]]
    for name in BENCHMARK_RUNS:
        run = load_benchmark(name)
        rows.append([f"`{name}.json`", run["machine"], *(run["versions"].get(library, "") for library in libraries)])
    return rows


TABLES: dict[str, Callable[..., Rows]] = {
    name.removeprefix("tabulate_"): function for name, function in globals().items() if name.startswith("tabulate_")
}
