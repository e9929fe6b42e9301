"""The private data that `export` removes: absolute paths, wrapper arguments and `VecNormalize` attributes."""

import shlex

import gymnasium as gym
import pytest

from gym_asteroid_dodge import evaluate, load_agent
from gym_asteroid_dodge.publishing import export
from gym_asteroid_dodge.storage.runs import STATISTICS, Run, write_manifest
from tests.helpers import assert_tree_equal, requires_train_extra

ENV_ID = "AsteroidDodge-v0"


@pytest.fixture(autouse=True)
def skip_video(monkeypatch):
    monkeypatch.setattr("gym_asteroid_dodge.publishing.repositories.record", lambda *_: None)


def write_run(directory, hyperparams):
    """Copy the bundled flat agent to `directory`, with `hyperparams` in its recipe and its training command."""
    manifest = load_agent("flat").run.copy_to(directory).manifest
    command = shlex.join(["train", *(f"{key}:{value}" for key, value in hyperparams.items())])
    job = manifest.job.model_copy(update={"hyperparams": manifest.job.hyperparams | hyperparams})
    training = manifest.training.model_copy(update={"command": command})
    write_manifest(directory, manifest.model_copy(update={"job": job, "training": training}))


def export_run(directory):
    export(directory, directory.with_name("exported"))
    return Run.open(directory.with_name("exported"))


def find_files_containing(directory, text):
    return [path.name for path in directory.rglob("*.*") if text.encode() in path.read_bytes()]


def assert_values_exported_as(expected_by_value, tmp_path):
    """Assert that the recipe and the command have the expected string in place of each value."""
    write_run(tmp_path / "run", {f"key{index}": value for index, value in enumerate(expected_by_value)})
    manifest = export_run(tmp_path / "run").manifest
    expected = {f"key{index}": value for index, value in enumerate(expected_by_value.values())}
    assert {key: manifest.job.hyperparams[key] for key in expected} == expected
    assert shlex.split(manifest.training.command)[1:] == [f"{key}:{value}" for key, value in expected.items()]


def test_export_redacts_absolute_paths(tmp_path):
    expected_by_value = {
        "log to /secret now": "log to PATH now",
        "log to ~/secret now": "log to PATH now",
        r"log to C:\secret now": "log to PATH now",
        "log to /my secret/logs now": "log to PATH now",
        "dict(log=/secret, size=2)": "dict(log=PATH, size=2)",
        "dict(log='/my secret')": "dict(log='PATH')",
        "/secret": "PATH",
    }
    assert_values_exported_as(expected_by_value, tmp_path)
    assert find_files_containing(tmp_path / "exported", "secret") == []


def test_export_preserves_relative_paths_and_divisions(tmp_path):
    relative_paths = ["logs/run", "log to ./logs/run now", "log to ../logs now", r"log to logs\run now"]
    divisions = ["1/3", "1 / 3", "7 // 2", "7//2", "(1 + 2)/3", "sizes[0]/2", "dict(lr=1e-3/4)"]
    assert_values_exported_as({value: value for value in relative_paths + divisions}, tmp_path)


def test_export_removes_arguments_of_user_wrappers_and_other_callbacks(tmp_path):
    public_wrapper = {"gymnasium.wrappers.RecordEpisodeStatistics": {"buffer_length": 5}}
    own_callback = {"gym_asteroid_dodge.training.BestCheckpoint": {"every": 100}}
    wrappers = [public_wrapper, {"user_module.Wrapper": {"token": "secret"}}]
    callbacks = own_callback | {"user_module.Logger": {"token": "secret"}}  # two entries in one mapping
    write_run(tmp_path / "run", {"env_wrapper": wrappers, "callback": callbacks})
    manifest = export_run(tmp_path / "run").manifest
    assert manifest.job.hyperparams["env_wrapper"] == [public_wrapper, "user_module.Wrapper"]
    assert manifest.job.hyperparams["callback"] == [own_callback]
    assert manifest.training.command == "train env_wrapper:WRAPPERS callback:CALLBACKS"
    assert find_files_containing(tmp_path / "exported", "secret") == []


def write_normalized_run(directory, **attributes):
    """Write a run whose statistics were saved by SB3 from a `VecNormalize` with the extra `attributes`."""
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    write_run(directory, {"normalize": "dict(norm_obs=False)"})
    envs = VecNormalize(DummyVecEnv([lambda: gym.make(ENV_ID)]), norm_obs=False)
    vars(envs).update(attributes)
    envs.save(directory / ENV_ID / STATISTICS)


@requires_train_extra
def test_export_keeps_statistics_without_user_attribute(tmp_path):
    write_normalized_run(tmp_path / "run")
    exported = export_run(tmp_path / "run")
    assert exported.checkpoint
    assert exported.statistics_path.read_bytes() == (tmp_path / "run" / ENV_ID / STATISTICS).read_bytes()


@requires_train_extra
def test_export_omits_statistics_with_user_attribute(tmp_path):
    write_normalized_run(tmp_path / "run", api_key="secret")
    with pytest.warns(UserWarning, match="is omitted, because .* attribute"):
        exported = export_run(tmp_path / "run")
    assert exported.checkpoint is None and not list(exported.directory.rglob("*.pkl"))
    assert find_files_containing(exported.directory, "secret") == []
    assert find_files_containing(tmp_path / "run", "secret") == [STATISTICS]  # the source is unmodified
    assert_tree_equal(evaluate(exported.directory, 2).episodes, evaluate("flat", 2).episodes)
