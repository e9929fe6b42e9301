"""A training function runs again when its inputs change, and only then."""

import os
import sqlite3
from contextlib import closing, contextmanager

import numpy as np
import pytest
from safetensors.numpy import save_file

from gym_asteroid_dodge.studies import dependencies
from gym_asteroid_dodge.studies.definition import find_function
from gym_asteroid_dodge.studies.dependencies import InputWatcher, drop_remote_files
from tests.studies.helpers import METHOD, count_tasks, run_without_report, write_study

NATIVE_READER = """
import glob, os, sqlite3, subprocess, sys
from safetensors.numpy import load_file, save_file

def train(seed, report_score):
    weights = load_file("weights.safetensors")
    report_score(0, float(weights["value"][0]))
    report_score(1, sqlite3.connect("data.db").execute("pragma user_version").fetchone()[0])
    report_score(2, int(subprocess.check_output([sys.executable, "-S", "-c", "print(open('child.txt').read())"])))
    report_score(3, len(glob.glob("shards/*")))
    report_score(4, int(os.path.exists("flag")))
    save_file(weights, "checkpoint.safetensors")
    with open("history.txt", "a") as history:
        history.write("trained")
    return lambda observation: 1
"""
PACKAGED_METHOD = """
import pickle
from pathlib import Path

class Policy:
    def __call__(self, observation):
        from mine import helper
        return helper.ACTION + self.offset

def train(seed, model_folder, report_score):
    from . import helper
    policy = Policy()
    policy.offset = int(Path("../offset.txt").read_text())
    report_score(0, policy.offset)
    (model_folder / "policy.pkl").write_bytes(pickle.dumps(policy))
    return policy
"""


def run_and_get_curve(study_path):
    _, results = run_without_report(study_path)
    return results.get_curves("one")[1]["score"].tolist()


def test_score_reflects_inputs_that_python_does_not_open(tmp_path):
    def write_inputs(value):
        save_file({"value": np.full(1, value)}, tmp_path / "weights.safetensors")
        with closing(sqlite3.connect(tmp_path / "data.db")) as database:
            database.execute(f"pragma user_version = {value}")
        (tmp_path / "child.txt").write_text(str(value))
        (tmp_path / f"shards/{value}").mkdir(parents=True)

    (tmp_path / "method.py").write_text(NATIVE_READER)
    (tmp_path / "history.txt").touch()
    study_path = write_study(tmp_path, "{function: 'method:train'}")
    write_inputs(1)
    assert run_and_get_curve(study_path) == [1, 1, 1, 1, 0]
    assert count_tasks(study_path) == {}
    write_inputs(2)
    (tmp_path / "flag").touch()
    assert run_and_get_curve(study_path) == [2, 2, 2, 2, 1]
    assert count_tasks(study_path) == {}
    assert (tmp_path / "history.txt").read_text() == "trained" * 2


def test_script_of_child_process_is_a_dependency(tmp_path):
    (tmp_path / "method.py").write_text(
        "import subprocess, sys\n"
        "def train(seed, report_score):\n"
        "    report_score(0, int(subprocess.check_output([sys.executable, '-S', 'script.py'])))\n"
        "    return lambda observation: 1\n"
    )
    study_path = write_study(tmp_path, "{function: 'method:train'}")
    for value in (1, 2):
        (tmp_path / "script.py").write_text(f"print({value})")
        assert run_and_get_curve(study_path) == [value]
        (tmp_path / f"new_method_{value}.py").touch()
        assert count_tasks(study_path) == {}


def test_function_in_package_reruns_when_outside_file_or_import_changes(tmp_path, monkeypatch):
    package = tmp_path / "project/mine"
    package.mkdir(parents=True)
    monkeypatch.chdir(package.parent)
    for name, text in (("__init__.py", ""), ("method.py", PACKAGED_METHOD), ("helper.py", "ACTION = 0")):
        (package / name).write_text(text)
    study_path = write_study(package.parent, "{function: 'mine.method:train'}")
    for offset in (0, 1):
        (tmp_path / "offset.txt").write_text(str(offset))
        assert run_and_get_curve(study_path) == [offset]
        assert count_tasks(study_path) == {}
    assert len(list(tmp_path.glob("project/out/models/*/policy.pkl"))) == 2

    (package / "helper.py").write_text("ACTION = None")
    (trial,), results = run_without_report(study_path)
    assert (trial.folder / "policy.pkl").exists()
    assert "in __call__" in (trial.folder / "traceback.txt").read_text()
    assert not results.trials


def test_files_that_exist_only_on_worker_are_dropped(tmp_path):
    local = {str(tmp_path): "1", "relative.txt": "2"}
    assert drop_remote_files(local | {str(tmp_path / "missing.txt"): "3"}) == local


class Project:
    """A function, its data and a working directory, in separate directories."""

    def __init__(self, root):
        self.root = root
        for name in ("code/method.py", "code/study.yml", "code/data/input", "cwd/input", "data/input", "code/out/x"):
            self.write(name, METHOD)
        self.function = find_function("method:train", root / "code")
        self.arguments = {"paths": [str(root / "data"), "../logs"], "text": ["~5", "\0", "x" * 5_000]}

    def write(self, name, text="changed"):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    @contextmanager
    def run_study(self):
        """Yield the watcher and input versions of a study that runs for the duration of the block."""
        watcher = InputWatcher(self.root / "code/out", self.root / "code/study.yml")
        versions = watcher.get_versions(self.function, self.arguments)
        with watcher.watch_outputs():
            yield watcher, versions

    def get_versions(self):
        with self.run_study() as (_, versions):
            return versions


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path)
    monkeypatch.chdir(tmp_path / "cwd")
    return project


@pytest.mark.parametrize("name", ["code/data/input", "code/data/new", "cwd/input", "data/input", "logs/new"])
def test_edited_or_new_file_changes_version(project, name, caplog):
    before = project.get_versions()
    project.write(name)
    assert project.get_versions() != before
    assert "has changed" in caplog.text


def test_deleted_file_changes_version(project):
    before = project.get_versions()
    (project.root / "code/data/input").unlink()
    assert project.get_versions() != before


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
def test_file_behind_symbolic_link_changes_version(project):
    project.write("mounted/input", "original")
    (project.root / "code/link").symlink_to(project.root / "mounted")
    before = project.get_versions()
    project.write("mounted/input")
    assert project.get_versions() != before


@pytest.mark.parametrize(
    "name",
    [
        *("study.yml", "out/x", "other/study.json", "venv/pyvenv.cfg", ".git/x", "__pycache__/x"),
        *("nohup.out", "a.ipynb", "notes.md", "other_method.py"),
    ],
)
def test_ignored_file_keeps_version(project, name):
    before = project.get_versions()
    project.write(f"code/{name}")
    assert project.get_versions() == before


def test_outputs_keep_version_until_edited_after_study(project):
    with project.run_study() as (watcher, before):
        for name in ("code/checkpoint", "logs/events", "cwd/input"):
            project.write(name, "output")
        watcher.record_outputs([str(project.root / "cwd/input")])
    with project.run_study() as (_, versions):
        project.write("code/checkpoint", "another output")
    assert project.get_versions() == versions == before
    project.write("code/checkpoint")
    assert project.get_versions() != before


def test_input_edited_during_study_changes_version(project):
    with project.run_study() as (_, before):
        project.write("code/data/input")
    assert project.get_versions() != before


def test_output_of_interrupted_study_keeps_version(project):
    with pytest.raises(KeyboardInterrupt), project.run_study() as (_, before):
        project.write("code/checkpoint", "output")
        raise KeyboardInterrupt
    project.write("code/checkpoint", "written before the worker exits")
    assert project.get_versions() == before


def test_directory_over_file_limit_is_never_cached(project, monkeypatch, caplog):
    monkeypatch.setattr(dependencies, "MAX_WATCHED_FILES", 3)
    assert project.get_versions() != project.get_versions()
    assert "has more than 3 files" in caplog.text
