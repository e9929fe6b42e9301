"""The benchmark's method interface, evaluation protocol and stored baselines."""

import json
import re
import shutil
from functools import partial

import numpy as np
import pytest

from gym_asteroid_dodge import load_agent
from gym_asteroid_dodge.agents.external import ExternalAgent
from gym_asteroid_dodge.studies import run_benchmark, run_study
from gym_asteroid_dodge.studies.definition import Audit
from gym_asteroid_dodge.studies.results import RunKey, RunSummary, Scorecard
from gym_asteroid_dodge.studies.tracks import CEILING, FLOOR, read_tracks
from scripts.stored import load_study
from tests.helpers import ROOT, get_cli_error

METHOD = """
import json, pathlib
from gym_asteroid_dodge import load_agent

def perfect(env_id, settings, steps, seed):
    pathlib.Path(f"{__name__}-{seed}.json").write_text(json.dumps([env_id, settings, steps, seed]))
    return load_agent("planner", paddle_width=7)

def parallel(env_id, settings, steps, seed):
    import gymnasium as gym
    gym.make_vec(env_id, 1, "async", **settings).close()
    return lambda observation: 1

def flaky(env_id, settings, steps, seed):
    return lambda observation: 1 // (seed - 1)
"""
TRACKS = read_tracks()
STORED_METHODS = [(name, method) for name, track in TRACKS.items() for method in track.stored_methods]
TRAINED_METHODS = [key for key in STORED_METHODS if key[1] not in (FLOOR, CEILING, "scripted")]


def evaluate_on_track(track_name, agent, episodes=3, **settings):
    return TRACKS[track_name].make_variant("mine:train", 1, settings).evaluate(agent, episodes)


def test_default_report_lists_stored_baselines(tmp_path):
    assert run_benchmark(tmp_path) == []
    report = (tmp_path / "report.md").read_text()
    for name, track in TRACKS.items():
        assert all(f"| {name} | {method} | {len(track.seeds)} | " in report for method in track.baselines)
    assert "Benchmark version 2" in report and "-0.00" not in report
    assert "| Method | stops=4 | stops=8 | stops=12 |" in report
    subgoal_methods = re.findall(r"^\| route \| (\S+) .*\| yes \|", report, re.M)
    assert sorted(subgoal_methods) == ["hrl-count", "hrl-route"]
    assert all((tmp_path / f"scorecard.{suffix}").stat().st_size for suffix in ("png", "pdf", "svg"))


def test_scorecard_adds_methods_and_omits_failed_runs(tmp_path):
    (tmp_path / "mine.py").write_text(METHOD)
    trials = run_benchmark("out", ["mine.py:perfect", "mine:flaky", "mine:parallel"], ["wide"], seeds=2, jobs=1)
    assert [trial.label for trial in trials if trial.error] == ["wide, mine:flaky, seed 1"]
    arguments = json.loads((tmp_path / "mine-1.json").read_text())
    assert arguments == ["AsteroidDodgeWideLanding-v0", {"landing_steps": 16, "landing_reach": 10}, 100_000, 1]
    report = (tmp_path / "out/report.md").read_text()
    assert "| wide | mine:perfect | 2 | 1.00 |" in report and "| wide | dqn | 10 |" in report
    assert "| wide | mine:flaky | 1 | " in report and "below:** wide, mine:flaky, seed 1." in report
    assert "| flat |" not in report and "| no steps seen; uses a bundled or pretrained agent |" in report
    assert "| no steps seen; may have unseen steps in subprocesses or JAX |" in report
    assert "wide,mine:flaky,,2," in (csv := (tmp_path / "out/benchmark.csv").read_text())
    assert ",0,False,no steps seen\n" in csv

    stages = []
    run_benchmark("out", ["mine:perfect"], ["wide"], seeds=1, jobs=1, progress=lambda stage, *_: stages.append(stage))
    assert not stages


def test_track_settings_override_agent_settings():
    agent = load_agent("stay", spawn_interval=1_000, paddle_width=1, max_episode_steps=5)
    lengths = evaluate_on_track("flat", agent, 100).episodes["length"]
    assert np.array_equal(lengths, evaluate_on_track("flat", lambda observation: 1, 100).episodes["length"])
    assert 5 < lengths.mean() < 100
    agent = load_agent("route-planner", stops=2, route_seed=3)
    assert evaluate_on_track("route", agent, stops=9, route_seed=1_001).summary["routes"] == 6


def test_track_rejects_agent_with_other_observations():
    with pytest.raises(ValueError, match="expects different observations"):
        evaluate_on_track("pixels", load_agent("planner"))


@pytest.mark.parametrize(("env_kwargs", "expected"), [({}, 2_000), ({"action_repeat": 4}, 500)])
def test_action_repeat_does_not_extend_episodes(env_kwargs, expected):
    agent = ExternalAgent(lambda observation: 1, "AsteroidDodgeRouteLanding-v0", env_kwargs)
    assert evaluate_on_track("route", agent, stops=2).settings.get("max_episode_steps", 2_000) == expected


@pytest.mark.parametrize("has_own_worker", [True, False])
def test_manager_uses_own_worker_and_track_step_limit(has_own_worker):
    class StationaryWorker:
        def predict(self, observations, deterministic):
            return np.ones(len(observations), int)

    class Manager:
        env_id = "AsteroidDodgeRouteManager-v0"

        def __call__(self, observation):
            return 9

    manager = Manager()
    manager.env_kwargs = {"worker": StationaryWorker()} if has_own_worker else {"max_paddle_steps": 20_000}
    summary = evaluate_on_track("route", manager, stops=1).summary
    assert summary["routes"] == 0 if has_own_worker else summary["length"] == 2_000


def test_scores_omit_seed_with_missing_level():
    runs = {key: run for key, run in Scorecard.read().runs.items() if key.method in (FLOOR, CEILING)}
    for level, seed, _ in list(TRACKS["route"].iter_runs(2))[:-1]:
        runs[RunKey("route", "mine", level, seed)] = RunSummary(runs["route", CEILING, level, seed].mean / 2, Audit(0))
    assert Scorecard(runs).get_scores("route", "mine").tolist() == [[0.5] * len(TRACKS["route"].level_settings)]


def test_stored_methods_match_track_definitions():
    assert {(key.track, key.method) for key in Scorecard.read().runs} == set(STORED_METHODS)


@pytest.mark.parametrize(("track_name", "method"), STORED_METHODS)
def test_stored_baseline_is_complete_and_within_budget(track_name, method):
    scorecard, track = Scorecard.read(), TRACKS[track_name]
    assert scorecard.get_means(track_name, method).shape == (len(track.seeds), len(track.level_settings))
    if (track_name, method) in TRAINED_METHODS:
        audit = scorecard.get_audit(track_name, method)
        assert 0.98 * track.steps <= audit.paddle_steps <= 1.01 * track.steps and not audit.notes
        _, seed, settings = next(track.iter_runs(1))
        for recipe in track.make_variant(method, seed, settings).plan_runs(seed):
            callbacks = recipe.job.hyperparams["callback"]
            (checkpoint_kwargs,) = [kwargs for callback in callbacks for kwargs in callback.values()]
            assert checkpoint_kwargs["by"] == "last"


@pytest.mark.parametrize(("track_name", "method"), TRAINED_METHODS)
def test_baseline_uses_best_tuning_configuration(track_name, method):
    study, results = load_study("route-tuning" if track_name == "route" else "tuning")
    prefix = method if track_name == "route" else f"{track_name}, {re.sub('-(ppo|dqn)$', r' \1', method)}"
    candidates = [name for name in study.config.variants if f"{name.lower()},".startswith(f"{prefix},")]

    def compute_validation_score(name):
        curves = results.get_curves(name).values()
        return np.mean([curve["score"][-1] for curve in curves])

    def get_hyperparams(variant):
        arguments = {name: value for name, value in variant.arguments.items() if name not in ("env_id", "steps")}
        return variant.function, arguments, [plan.job.hyperparams | {"callback": None} for plan in variant.plan_runs(1)]

    assert len(candidates) == 6
    best_variant = study.config.variants[max(candidates, key=compute_validation_score)]
    assert get_hyperparams(best_variant) == get_hyperparams(TRACKS[track_name].stored_methods[method])


def test_route_scores_support_the_docs():
    scorecard = Scorecard.read()
    best, second, *_ = scorecard.rank_methods("route")
    assert (best, second) == ("hrl-count", "ppo-count-repeat")
    assert (
        scorecard.get_scores("route", best).mean(axis=1).min()
        > scorecard.get_scores("route", second).mean(axis=1).max()
    )


@pytest.mark.parametrize("track_name", ["flat", "pixels", "wide"])
def test_best_trained_baseline_does_not_solve_track(track_name):
    scorecard = Scorecard.read()
    scores = [scorecard.get_scores(*key).mean() for key in TRAINED_METHODS if key[0] == track_name]
    assert 0.1 < max(scores) < 0.8


def test_stored_floor_and_ceiling_are_reproducible(tmp_path):
    run_benchmark(tmp_path, tracks=["wide"], baselines=[FLOOR, CEILING], seeds=1, jobs=1)
    expected = {key: run for key, run in Scorecard.read().runs.items() if key.track == "wide"}
    assert Scorecard.read(tmp_path).runs == expected
    assert (tmp_path / "results.csv").read_text().count("\n") > 2 * TRACKS["wide"].episodes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tracks": ["flatt"]}, "flatt"),
        ({"tracks": "flat"}, "must be a list"),
        ({"tracks": ["wide"], "baselines": ["hrl-route"]}, "hrl-route"),
        ({"seeds": 11}, "seeds"),
        ({"functions": ["train"]}, "FILE.py:NAME"),
        ({"functions": ["absent.py:train"]}, "absent.py does not exist"),
        ({"functions": ["absent:train"]}, "module absent is not installed"),
        ({"functions": ["json:train"]}, "does not define train"),
    ],
)
def test_invalid_argument_raises_before_writing(arguments, message, tmp_path):
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=message):
        run_benchmark(tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()


def test_study_rejects_benchmark_name_and_options(tmp_path):
    with pytest.raises(ValueError, match="run_benchmark"):
        run_study("benchmark", tmp_path)
    assert "only for `study benchmark`" in get_cli_error("study", "landing", "--out", tmp_path, "--seeds", "1")


def test_benchmark_and_study_do_not_overwrite_each_other(tmp_path):
    study_path = tmp_path / "study.yml"
    study_path.write_text("{seeds: [1], episodes: 1, variants: {still: {agent: stay}}}")
    for name, run in (
        ("study", partial(run_benchmark, tracks=["flat"])),
        ("benchmark", partial(run_study, study_path)),
    ):
        directory = shutil.copytree(ROOT / "tests/data/release-02d45f9" / name, tmp_path / name)
        before = {path: path.read_bytes() for path in directory.glob("*.*")}
        with pytest.raises(FileExistsError, match="would overwrite"):
            run(directory)
        assert {path: path.read_bytes() for path in directory.glob("*.*")} == before
