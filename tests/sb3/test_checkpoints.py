"""Loading, evaluating and exporting SB3 zips."""

import json
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from gymnasium.wrappers import NormalizeObservation

from gym_asteroid_dodge import evaluate, load_agent
from gym_asteroid_dodge.publishing import export
from gym_asteroid_dodge.storage import sb3_zip
from gym_asteroid_dodge.storage.sources import ZOO, resolve_agent_directory
from tests.helpers import assert_tree_equal, iter_nested_contents

pytest.importorskip("sb3_contrib")

from stable_baselines3 import DQN, PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecNormalize

from gym_asteroid_dodge.training import BestCheckpoint, load_model, make_sb3_env, save_agent

ENV_ID = "AsteroidDodge-v0"
SECRET = "secret-key-1234"
ROLLOUT_KWARGS = {"n_steps": 8, "batch_size": 8, "n_epochs": 1}


def make_model_with_secrets(policy="MlpPolicy"):
    """Return a model with `SECRET` in its schedules, its buffer class, a user attribute and its log path."""
    config = {"learning_rate": 0.01, "key": SECRET}

    class Buffer(RolloutBuffer):
        key = SECRET

    schedules = {
        "learning_rate": lambda progress: progress**2 * config["learning_rate"],
        "clip_range": lambda _: len(config) / 10,
    }
    model = PPO(policy, make_sb3_env(ENV_ID), rollout_buffer_class=Buffer, seed=0, **ROLLOUT_KWARGS, **schedules).learn(
        8
    )
    model.config, model.tensorboard_log = config, f"/home/{SECRET}/logs"
    return model


def find_leaks(directory):
    """Return the names of the files that contain `SECRET`, the name of this module, or a pickled function."""
    pattern = re.compile(f"{SECRET}|{Path(__file__).stem}|cloudpickle".encode())
    paths = [path for path in directory.rglob("*") if path.is_file()]
    return [path.name for path in paths if any(map(pattern.search, iter_nested_contents(path.read_bytes())))]


def evaluate_episodes(agent, **options):
    return evaluate(agent, 3, **options).episodes


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A directory with three copies of a model that has secrets, and the model's episodes."""
    directory, model = tmp_path_factory.mktemp("sources"), make_model_with_secrets()
    model.save(directory / "model.zip")
    save_agent(model, directory / "agent")
    legacy_directory = shutil.copytree(directory / "agent", directory / "legacy agent")
    del model.config
    model.save(legacy_directory / f"{ENV_ID}.zip")
    assert find_leaks(legacy_directory) == [f"{ENV_ID}.zip"]
    return directory, evaluate_episodes(model)


@pytest.mark.parametrize("name", ["model.zip", "agent", "legacy agent"])
def test_export_removes_functions_globals_and_paths(name, sources, tmp_path):
    directory, expected = sources
    export(directory / name, tmp_path / "exported", ENV_ID)
    assert find_leaks(tmp_path / "exported") == []
    assert_tree_equal(evaluate_episodes(tmp_path / "exported"), expected)
    model = load_model(tmp_path / "exported").learn(8)
    if name != "legacy agent":
        assert (model.lr_schedule(0.5), model.clip_range(1)) == pytest.approx((0.0025, 0.2))


def test_export_omits_zip_that_requires_user_class(tmp_path):
    class Policy(ActorCriticPolicy):
        key = SECRET

    save_agent(make_model_with_secrets(Policy), tmp_path / "agent")
    with pytest.warns(UserWarning, match="is omitted"):
        export(tmp_path / "agent", tmp_path / "exported")
    assert find_leaks(tmp_path / "exported") == []
    assert load_agent(tmp_path / "exported").env_id == ENV_ID


def test_export_removes_user_callbacks_and_paths_from_manifest(tmp_path):
    directory = shutil.copytree(resolve_agent_directory("flat"), tmp_path / "agent")
    manifest = json.loads((directory / "manifest.json").read_bytes())
    hyperparams = manifest["job"]["hyperparams"]
    expected_callbacks = list(hyperparams["callback"])
    hyperparams["callback"].append({"logger.Callback": {"token": SECRET}})
    hyperparams["monitor_kwargs"] = f"dict(filename='/home/{SECRET}/monitor')"
    hyperparams["env_wrapper"] = [{"logger.Wrapper": {"token": SECRET}}]
    hyperparams["log_directory"] = f"/home/a user/{SECRET}"
    manifest["training"]["command"] += f' --hyperparams "callback:{hyperparams["callback"]}" x:/home/{SECRET}/y'
    (directory / "manifest.json").write_text(json.dumps(manifest))
    export(directory, tmp_path / "exported")
    assert find_leaks(tmp_path / "exported") == []
    assert load_agent(tmp_path / "exported").run.manifest.job.hyperparams["callback"] == expected_callbacks


def test_bundled_zips_are_portable():
    attributes = [value for path in ZOO.rglob("*.zip") for value in sb3_zip.read_attributes(path).values()]
    assert attributes and all(sb3_zip.is_portable(sb3_zip.extract_pickle(value)) for value in attributes)


def test_zip_path_takes_precedence_over_weights_in_same_directory(tmp_path):
    directory = shutil.copytree(resolve_agent_directory("flat"), tmp_path / "agent")
    original_path, other_path = directory / f"{ENV_ID}.zip", directory / "best_model.zip"
    assert load_agent(original_path).run.directory == directory
    other_model = DQN("MlpPolicy", make_sb3_env(ENV_ID), buffer_size=1, seed=0)
    other_model.save(other_path)
    original_episodes, other_episodes = evaluate_episodes("flat"), evaluate_episodes(other_model)
    assert_tree_equal(evaluate_episodes(other_path), other_episodes)
    assert_tree_equal(evaluate_episodes(original_path), original_episodes)
    assert_tree_equal(evaluate_episodes(load_model(original_path)), original_episodes)
    export(other_path, tmp_path / "exported")
    assert_tree_equal(evaluate_episodes(tmp_path / "exported"), other_episodes)
    with pytest.raises(ValueError, match="could not be verified against"):
        load_agent(other_path)


def test_zip_with_different_observation_space_is_rejected(tmp_path):
    PPO("MlpPolicy", make_vec_env(ENV_ID, wrapper_class=NormalizeObservation)).save(tmp_path / "model.zip")
    with pytest.raises(ValueError, match="the bounds of its space differ"):
        evaluate(tmp_path / "model.zip", env_id=ENV_ID)
    with pytest.raises(ValueError, match="its observation space differs"):
        export(tmp_path / "model.zip", tmp_path / "exported", ENV_ID)


def test_best_checkpoint_records_normalization_in_dqn_zip(tmp_path):
    model = DQN("MlpPolicy", VecNormalize(make_sb3_env(ENV_ID)), buffer_size=99)
    model.learn(20, callback=BestCheckpoint(episodes=1)).save(tmp_path / "model.zip")
    with pytest.raises(ValueError, match="statistics are missing"):
        evaluate(DQN.load(tmp_path / "model.zip", env=make_sb3_env(ENV_ID)))


def test_bytecode_of_other_python_version_is_never_unpickled(sources, tmp_path, monkeypatch):
    directory, expected = sources
    zip_path = shutil.copytree(directory / "agent", tmp_path / "agent") / f"{ENV_ID}.zip"
    with zipfile.ZipFile(directory / "model.zip") as source, zipfile.ZipFile(zip_path, "w") as target:
        version = "Python: {}.{}".format(*sys.version_info).encode()
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(version, b"Python: 3.11"))
    monkeypatch.setattr("cloudpickle.cloudpickle._make_function", lambda *_: pytest.fail("bytecode was unpickled"))
    assert_tree_equal(evaluate_episodes(zip_path), expected)
    assert_tree_equal(evaluate_episodes(directory / "model.zip", env_id=ENV_ID), expected)
    export(zip_path, tmp_path / "exported")
    with pytest.raises(ValueError, match="another Python version"):
        load_model(tmp_path / "agent")


def test_best_checkpoint_preserves_user_schedule():
    class ExponentialSchedule:
        initial_value = 0.01

        def __call__(self, progress_remaining):
            return self.initial_value * 0.1 ** (1 - progress_remaining)

    model = PPO("MlpPolicy", make_sb3_env(ENV_ID), ExponentialSchedule(), **ROLLOUT_KWARGS)
    assert model.learn(8, callback=BestCheckpoint(episodes=1)).lr_schedule(0) == pytest.approx(0.001)
