"""Running, caching and resuming studies."""

import csv
import os
import pickle
import shutil
import signal
import subprocess
import sys

import pytest

from gym_asteroid_dodge import evaluate, load_results
from gym_asteroid_dodge.storage.sources import ZOO
from gym_asteroid_dodge.studies import run_study
from gym_asteroid_dodge.studies.definition import read_study
from gym_asteroid_dodge.studies.report import iter_comparisons
from gym_asteroid_dodge.studies.results import Results
from gym_asteroid_dodge.training import identity, train
from tests.helpers import ROOT, assert_tree_equal, requires_train_extra, run_cli
from tests.studies.helpers import (
    METHOD,
    STUDY,
    count_tasks,
    get_episodes,
    get_results_csv,
    run_without_report,
    write_study,
)

GLOBAL_RNG_METHOD = """
import random, time
def train(seed, offset):
    random.seed(seed)
    time.sleep(0.5)  # a trial on another thread would reseed the generator here
    action = (random.randrange(3) + offset) % 3
    return lambda observation: action
"""
REPORTING_METHOD = """
from gym_asteroid_dodge import evaluate
def train(seed, settings, report_score, model_folder):
    assert settings.pop("max_rocks") == 16
    report_score(0, -1.5)
    score = report_score(1_000, lambda observation: 1)
    assert score != evaluate("stay", 20).summary["length"]  # validation does not use the test episodes
    (model_folder / "nested").mkdir()
    (model_folder / "nested/model.txt").write_text(f"{seed} {score}")
    if seed == 3:
        report_score(999, 0)
    return lambda observation: 1
"""


def test_results_do_not_depend_on_job_count(study_path):
    expected = get_results_csv(study_path, "serial")
    assert expected.startswith("variant,seed,episode,length,")
    assert expected.count("\n") == 1 + 3 * 2 * 6
    assert get_results_csv(study_path, "parallel", jobs=2) == expected


def test_dask_cluster_matches_local_results_without_shared_files(study_path, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "method.py").write_text(GLOBAL_RNG_METHOD)
    study_path.write_text(STUDY + "  pair: {agent: hrl-reach, fast: true, steps: 200, seeds: [1]}\n")
    expected, payloads = get_results_csv(study_path, "local", jobs=2), []

    def delete_method(*_):
        (tmp_path / "method.py").unlink(missing_ok=True)

    def record_submit(client, call, submit=distributed.Client.submit, **kwargs):
        payloads.append(pickle.dumps(call))
        return submit(client, call, **kwargs)

    monkeypatch.setattr(distributed.Client, "submit", record_submit)
    with distributed.LocalCluster(
        host="127.0.0.1", n_workers=1, threads_per_worker=2, dashboard_address=None
    ) as cluster:
        address = cluster.scheduler_address
        assert get_results_csv(study_path, "dask", jobs=None, scheduler=address, progress=delete_method) == expected
        assert len(payloads) == 10
        assert not any(os.fsencode(tmp_path / "dask") in payload for payload in payloads)
        get_results_csv(write_study(tmp_path, "{agent: stay}"), "one job", jobs=1, scheduler=address)
        assert len(payloads) == 11


@pytest.mark.skipif(sys.platform == "win32", reason="kills a process group")
def test_killed_study_resumes(study_path, tmp_path):
    study_path.write_text(STUDY.partition("  mine")[0].replace("[1, 2]", "[1, 2, 3]"))
    command = [sys.executable, "-m", "gym_asteroid_dodge", "study", study_path, "--out", "killed", "--jobs", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        next(line for line in process.stderr if line.startswith("training: 1 of 3"))
        os.killpg(process.pid, signal.SIGKILL)
    assert not (tmp_path / "killed/results.csv").exists()
    assert count_tasks(study_path, "killed").get("training", 0) < 3
    assert (tmp_path / "killed/results.csv").read_text() == get_results_csv(study_path, "uninterrupted")


@pytest.mark.skipif(sys.platform != "linux", reason="needs a process to detect its parent's exit")
def test_killing_study_stops_child_processes(tmp_path):
    method = "import os, time\ndef train(seed):\n    print(os.getpid(), os.getppid(), flush=True)\n    time.sleep(99)\n"
    (tmp_path / "method.py").write_text(method)
    study_path = write_study(tmp_path, '{function: "method:train"}')
    command = [sys.executable, "-m", "gym_asteroid_dodge", "study", study_path, "--out", "out", "--jobs", "2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        assert len({process.pid, *map(int, process.stdout.readline().split())}) == 3
        process.kill()
        process.communicate(timeout=20)  # returns once every process has closed the pipe


def test_only_changed_variants_rerun(study_path, tmp_path):
    text = STUDY.replace("{offset: 1}", "{offset: 1}, seeds: [1]")
    study_path.write_text(text)
    assert count_tasks(study_path) == {"training": 2, "evaluating": 2 + 1 + 1}
    assert count_tasks(study_path) == {}
    study_path.write_text(text.replace("1e-2", "2e-2"))
    assert count_tasks(study_path) == {"training": 2, "evaluating": 2}
    (tmp_path / "method.py").write_text(METHOD.replace("+", "-"))
    assert count_tasks(study_path) == {"evaluating": 1}


def test_corrupt_continued_or_outdated_run_is_not_reused(tmp_path, monkeypatch):
    study_path = write_study(tmp_path, "{agent: breakout-sarsa, steps: 1000}")
    all_tasks = {"training": 1, "evaluating": 1}
    assert count_tasks(study_path) == all_tasks
    assert count_tasks(study_path, "copy", reuse=[tmp_path / "out"]) == {"evaluating": 1}
    next(tmp_path.glob("out/scores/*")).write_bytes(b"")
    assert count_tasks(study_path) == {"evaluating": 1}
    next(tmp_path.glob("out/runs/*/policy.safetensors")).write_bytes(b"")
    assert count_tasks(study_path) == {"training": 1}
    manifest = next(tmp_path.glob("out/runs/*/manifest.json"))
    manifest.write_text(manifest.read_text().replace('"start": null', '"start": "0123"'))
    assert count_tasks(study_path, "other", reuse=[tmp_path / "out"]) == all_tasks
    monkeypatch.setattr(identity, "RESULTS_VERSION", identity.RESULTS_VERSION + 1)
    assert count_tasks(study_path, "other") == all_tasks


def test_failed_trial_does_not_affect_others(study_path, tmp_path):
    (tmp_path / "method.py").write_text(METHOD.replace("    return", "    1 / (seed - 2)\n    return"))
    result = run_cli("study", study_path, "--out", tmp_path / "out", "--jobs", 1, check=False)
    assert result.returncode == 1 and "mine, seed 2: ZeroDivisionError" in result.stderr
    assert (tmp_path / "out/results.csv").read_text().count("\n") == 1 + 5 * 6
    assert "missing from every figure below:** mine, seed 2." in result.stdout


def test_format_1_study_resumes_without_retraining_its_runs(tmp_path):
    """Version 0.1.0 made these files, and they are never regenerated."""
    directory = shutil.copytree(ROOT / "tests/data/format-1/study", tmp_path / "study")
    study_path, output_directory = directory / "study.yml", directory / "folder"
    before = Results.read(output_directory)
    # SARSA's recipe has changed since, so apply the changelog's upgrade step to its variant.
    old_recipe = "{ episodes: 2, step_size: 0.001 }, settings: { features: zones }"
    study_path.write_text(study_path.read_text().replace("{ episodes: 2 }", old_recipe))
    assert count_tasks(study_path, "folder").keys() == {"evaluating"}
    after, run_directories = Results.read(output_directory), list(output_directory.glob("runs/*"))
    assert len(run_directories) == 4
    assert list(before.trials) == ["sarsa", "pair", "planner", "mine"]
    assert_tree_equal(get_episodes(after), get_episodes(before))
    curve = after.get_curves("pair")[1]
    assert_tree_equal(curve["score"], before.get_curves("pair")[1]["score"])
    assert curve["paddle_steps"].tolist() == [0, 400, 400, 400 + 52 * 8]  # the worker's steps, then the manager's
    assert after.get_config_label("planner") == "AsteroidDodgeWide-v0, look_ahead=2"
    lengths = [evaluate(path, 4).episodes["length"].tolist() for path in run_directories]
    assert before.get_matrix("pair", "length")[0].tolist() in lengths


def test_function_gets_fresh_arguments_and_determines_environment(tmp_path):
    method = "from gym_asteroid_dodge import load_agent\ndef train(seed, names):\n    return load_agent(names.pop())\n"
    (tmp_path / "method.py").write_text(method)
    study_path = write_study(tmp_path, '{function: "method:train", arguments: {names: [breakout-random]}}', "[1, 2]")
    assert get_results_csv(study_path).startswith("variant,seed,episode,length,reward,score,")
    study = read_study(study_path)
    assert list(iter_comparisons(study, Results.read(tmp_path / "out"))) == [("score", ["one"], "score")]
    assert isinstance(study.functions["one"].directory, str)  # a worker on any operating system can unpickle it


def test_function_reports_curve_and_saves_model(tmp_path, caplog):
    (tmp_path / "method.py").write_text(REPORTING_METHOD)
    variant, output_directory = '{function: "method:train", settings: {max_rocks: 16}}', tmp_path / "out"
    (successful, failed), _ = run_without_report(write_study(tmp_path, variant, "[1, 3]"))
    assert "report_score's paddle_steps must be" in failed.error and "1,000" in failed.error and "999" in failed.error
    assert (failed.folder / "nested/model.txt").exists()
    assert "line 11, in train" in (failed.folder / "traceback.txt").read_text()
    assert caplog.messages == [f"one, seed 3 failed: {failed.error}"]

    assert count_tasks(write_study(tmp_path, variant)) == {}  # so everything below comes from the cache
    (row,) = csv.DictReader((output_directory / "agents.csv").read_text().splitlines())
    seed, score = (successful.folder / "nested/model.txt").read_text().split()
    assert (row["variant"], row["seed"], output_directory / row["folder"]) == ("one", seed, successful.folder)
    result = Results.read(output_directory).trials["one"][1]
    assert result.config_label == "max_rocks=16"
    assert result.curve["paddle_steps"].tolist() == [0, 1_000]
    assert result.curve["score"].tolist() == [-1.5, float(score)]


def test_trained_variants_keep_their_curves(tmp_path):
    runs = {seed: train("breakout-sarsa", tmp_path / f"mine {seed}", seed, steps=1_000) for seed in (1, 2)}
    variants = "{each: {trained: 'mine {seed}'}, one: {trained: ./mine 2/}, bundled: {trained: 'bundled:hrl-reach'}}"
    study_path = tmp_path / "study.yml"
    study_path.write_text(f"{{seeds: [1, 2], episodes: 3, variants: {variants}}}")
    assert count_tasks(study_path).keys() == {"evaluating"}
    assert count_tasks(study_path) == {}
    results = Results.read(tmp_path / "out")
    for name, seed, run in (("each", 1, runs[1]), ("each", 2, runs[2]), ("one", 1, runs[2])):
        result = results.trials[name][seed]
        assert result.episodes["length"].tolist() == evaluate(run.directory, 3).episodes["length"].tolist()
        assert result.curve["paddle_steps"].tolist() == run.curve()["paddle_steps"].tolist()
    assert list(results.trials["one"]) == [1]
    assert set(results.get_curves("bundled")[1]["component"]) == {0, 1}
    assert results.get_matrix("bundled", "length")[0].tolist() in load_results("hrl-reach")[:, :3].tolist()

    shutil.rmtree(tmp_path / "mine 1")
    with pytest.raises(ValueError, match="'mine 1' does not exist"):
        read_study(study_path)
    train("breakout-sarsa", tmp_path / "mine 1", 3, steps=1_000)
    assert count_tasks(study_path) == {"evaluating": 1}


@requires_train_extra
def test_trained_variant_accepts_sb3_zip(tmp_path):
    shutil.copy(ZOO / "dqn/AsteroidDodge-v0_1/AsteroidDodge-v0.zip", tmp_path / "model.zip")
    _, results = run_without_report(write_study(tmp_path, "{trained: model.zip, env_id: AsteroidDodge-v0}"))
    assert results.get_matrix("one", "length")[0].tolist() == evaluate("flat", 2).episodes["length"].tolist()


def test_trial_label_ends_with_its_seed_whatever_the_variant_name(tmp_path):
    study_path = tmp_path / "study.yml"
    study_path.write_text("{seeds: [1], episodes: 1, variants: {a: {agent: stay}, 'a, seed 1': {agent: stay}}}")
    trials, _ = run_without_report(study_path)
    assert [trial.label for trial in trials] == ["a, seed 1", "a, seed 1, seed 1"]


def test_run_study_rejects_nonempty_output_directory(study_path, tmp_path):
    with pytest.raises(FileExistsError, match="must be an empty directory"):
        run_study(study_path, tmp_path)


def test_run_study_rejects_output_directory_with_other_variants(tmp_path):
    study_path = write_study(tmp_path, "{agent: stay}")
    run_study(study_path, tmp_path / "out", jobs=1)
    expected = (tmp_path / "out/results.csv").read_text()
    (tmp_path / "other.yml").write_text(study_path.read_text().replace("{one:", "{other:"))
    with pytest.raises(FileExistsError, match=r"results of one\.yml, which other\.yml would overwrite"):
        run_study(tmp_path / "other.yml", tmp_path / "out")
    (tmp_path / "nested").mkdir()
    with pytest.raises(FileExistsError, match=r"results of one\.yml, which one\.yml would overwrite"):
        run_study((tmp_path / "other.yml").rename(tmp_path / "nested/one.yml"), tmp_path / "out")
    assert get_results_csv(study_path.rename(tmp_path / "renamed.yml")) == expected


@pytest.mark.skipif(os.name != "posix", reason="needs SIGTERM handlers")
def test_sigterm_stops_a_study_with_one_job(tmp_path):
    (tmp_path / "method.py").write_text(
        "import os, signal, time\ndef train(seed):\n    os.kill(os.getppid(), signal.SIGTERM)\n    time.sleep(60)\n"
    )
    study_path = write_study(tmp_path, "{function: 'method:train'}", "[1, 2]")
    result = run_cli("study", study_path, "--out", tmp_path / "out", "--jobs", 1, check=False)
    assert result.returncode == 128 + signal.SIGTERM and not (tmp_path / "out/failures").exists()
