"""`train`: its output directory, resuming, and the algorithms that it runs."""

import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gym_asteroid_dodge import evaluate, load_agent
from gym_asteroid_dodge.algorithms import COMPILED_ALGORITHMS
from gym_asteroid_dodge.algorithms.base import Checkpoint, CompiledAlgorithm
from gym_asteroid_dodge.core.rng import get_validation_seed
from gym_asteroid_dodge.storage.files import StrictModel, write_text
from gym_asteroid_dodge.storage.runs import Run
from gym_asteroid_dodge.storage.sources import resolve_agent_directory
from gym_asteroid_dodge.training import recipes, train
from gym_asteroid_dodge.training.identity import RESULTS_VERSION
from tests.helpers import requires_train_extra

SHORT_RUN = {"hyperparams": {"games": 20, "episodes": 1}}


def test_train_reuses_only_same_job(tmp_path):
    run = train("breakout-sarsa", tmp_path / "agent", **SHORT_RUN)
    assert train("breakout-sarsa", tmp_path / "agent", **SHORT_RUN).manifest == run.manifest
    for directory, seed in ((tmp_path / "agent", 1), (tmp_path, 0)):
        with pytest.raises(FileExistsError):
            train("breakout-sarsa", directory, seed, **SHORT_RUN)


def test_train_rejects_rl_zoo_log_directory(tmp_path):
    (tmp_path / "sarsa").mkdir()
    (tmp_path / "evaluations.npz").write_text("user data")
    with pytest.raises(FileExistsError):
        train("breakout-sarsa", tmp_path, **SHORT_RUN)
    assert (tmp_path / "evaluations.npz").read_text() == "user data"


def test_only_one_concurrent_job_reserves_output_directory(tmp_path):
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(train, "breakout-sarsa", tmp_path, seed, **SHORT_RUN) for seed in (1, 2)]
    (run,) = (future.result() for future in futures if not future.exception())
    assert Run.open(tmp_path).manifest == run.manifest
    assert [type(future.exception()) for future in futures].count(FileExistsError) == 1


def test_train_resumes_after_disk_full_in_final_copy(tmp_path, monkeypatch):
    def copy_until_manifest(source, target, copy_file=shutil.copyfile):
        copy_file(source, target)
        if source.name == "manifest.json":
            target.write_text("{")
            raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(shutil, "copyfile", copy_until_manifest)
        train("breakout-sarsa", tmp_path, **SHORT_RUN)
    reports = []
    train("breakout-sarsa", tmp_path, progress=lambda *report: reports.append(report), **SHORT_RUN)
    ((_, steps, total_steps, note),) = reports
    assert note == "already finished, on reaching its budget of 20 episodes"
    assert steps == load_agent(tmp_path).run.manifest.training.steps < total_steps


@pytest.mark.skipif(sys.platform == "win32", reason="kills a process group")
def test_joint_training_resumes_after_sigkill_and_updates_worker(tmp_path):
    def count_reused_components(**overrides):
        notes = []
        options = {"steps": 4_000, "manager_steps": 6_000, "settings": {"manager_observation": "flat"}} | overrides
        train("hrl-reach", tmp_path, progress=lambda *report: notes.append(report[3]), fast=True, joint=True, **options)
        return notes.count("already finished")

    command = [sys.executable, "-m", "gym_asteroid_dodge", "train", "hrl-reach", "--out", tmp_path, "--fast", "--joint"]
    command += ["--steps", "4000", "--manager-steps", "6000", "--learned-features"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        next(line for line in process.stderr if "Worker" in line and "finished" in line)
        os.killpg(process.pid, signal.SIGKILL)
    assert not (tmp_path / "manifest.json").exists()
    assert count_reused_components() == 1
    run, pretrained_worker = Run.open(tmp_path), Run.open(tmp_path / "dqn/AsteroidDodgeReachWorker-v0_1")
    assert run.manifest.job.worker == pretrained_worker.manifest.sha256 != run.worker.manifest.sha256
    assert not run.load_policy().layers[0].weight[:, 65:].any()  # the weights of the action mask
    actual = evaluate(tmp_path, 20, get_validation_seed(run.manifest.job.env_id, 0)).summary["reward"]
    assert actual == pytest.approx(run.curve()["results"][1:].mean(axis=1).max(), abs=1e-5)
    assert count_reused_components() == 2
    with pytest.raises(FileExistsError, match="another recipe"):
        count_reused_components(hyperparams={"gamma": 0.5})


def test_interrupted_train_keeps_best_weights_and_can_rerun(tmp_path):
    notes = []

    def interrupt_training(env_id, steps, total_steps, note):
        notes.append(note)
        if steps > 2_000 and note.startswith("validation"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train("breakout-sarsa", tmp_path, progress=interrupt_training, steps=5_000)
    (directory,) = tmp_path.glob("sarsa/*")
    training = load_agent(directory).run.manifest.training
    assert training.best_step > 0 and not training.finished and notes[-1].endswith(str(directory))
    assert train("breakout-sarsa", tmp_path, steps=5_000).manifest.training.finished


@requires_train_extra
def test_train_rejects_unconvertible_policy_before_training(tmp_path):
    with pytest.raises(RuntimeError, match="it uses ELU"):
        train("flat", tmp_path, hyperparams={"policy_kwargs": "dict(activation_fn=nn.ELU)"})
    assert list(tmp_path.iterdir()) == []


def test_atomic_write_retries_after_windows_sharing_violation(tmp_path, monkeypatch):
    errors = [PermissionError()] * 2

    def replace_file(source, target, replace=os.replace):
        if errors:
            raise errors.pop()
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_file)
    write_text(tmp_path / "file", "contents")
    assert (tmp_path / "file").read_text() == "contents" and not errors


def test_registered_algorithm_is_planned_validated_and_stored(tmp_path, monkeypatch):
    class CustomSettings(StrictModel):
        by: str = "length"
        episodes: int

    def check_task(task, settings):
        if task.settings.as_dict()["paddle_width"] == 7:
            raise ValueError("paddle_width must not be 7")

    def iter_checkpoints(job, task, settings, worker_run):
        for steps, policy in ((0, zero_policy), (job.steps // 2, best_policy), (job.steps, zero_policy)):
            yield Checkpoint(policy, steps, steps, episode_count=0)

    flat_run = Run.open(resolve_agent_directory("flat"))
    best_policy, zero_policy = flat_run.load_policy(), flat_run.load_policy()
    zero_policy.layers = [layer._replace(weight=np.zeros_like(layer.weight)) for layer in zero_policy.layers]

    def load_config(name):
        recipe = {"n_timesteps": 10, "episodes": 3}
        return {"custom-agent": ["custom/AsteroidDodge-v0"]} if name == "agents" else {"AsteroidDodge-v0": recipe}

    monkeypatch.setitem(COMPILED_ALGORITHMS, "custom", CompiledAlgorithm(CustomSettings, check_task, iter_checkpoints))
    monkeypatch.setattr(recipes, "load_config", load_config)
    for overrides, message in (
        ({"hyperparams": {"episodes": "many"}}, "the compiled custom cannot run this recipe.*episodes"),
        ({"settings": {"paddle_width": 7}}, "paddle_width must not be 7"),
    ):
        with pytest.raises(ValueError, match=message):
            train("custom-agent", tmp_path, **overrides)
    run = train("custom-agent", tmp_path)
    curve, manifest = run.curve(), run.manifest
    assert curve["timesteps"].tolist() == [0, 5, 10] and curve["results"].shape == (3, 3)
    assert (manifest.job.algo, manifest.training.best_step, manifest.training.finished) == ("custom", 5, True)
    assert manifest.sha256 == flat_run.manifest.sha256
    assert evaluate(tmp_path, 3, get_validation_seed("AsteroidDodge-v0", 0)).summary["length"] == curve["score"][1]


def test_training_results_change_only_with_the_results_version(tmp_path):
    sarsa = train("breakout-sarsa", tmp_path / "sarsa", 1, steps=5_000)
    dqn = train("hrl-reach", tmp_path / "dqn", 1, steps=1_600, fast=True)
    norms = [sum(float(abs(array).sum()) for array in run.load_policy().arrays) for run in (sarsa, dqn.worker, dqn)]
    assert (RESULTS_VERSION, norms) == (1, pytest.approx([6.244, 433.996, 526.724], rel=1e-3))
