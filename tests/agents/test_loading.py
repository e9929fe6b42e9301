"""`load_agent`: invalid arguments, untrusted files and optional dependencies."""

import base64
import json
import pickle
import shutil
import zipfile
from pathlib import Path

import pytest

from gym_asteroid_dodge import evaluate, load_agent
from gym_asteroid_dodge.storage.sources import resolve_agent_directory
from tests.helpers import ROOT, run_python

SB3_ENV_ID = "AsteroidDodgeLanding-v0"


class MarkerPickle:
    """Creates the file `path` when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture
def sb3_directory(tmp_path):
    """An agent directory in which unpickling the zip or the `VecNormalize` statistics fails the test."""
    directory = shutil.copytree(ROOT / "tests/data/release-02d45f9/agents/normalized", tmp_path / "agent")
    marker_path, zip_path = tmp_path / "unpickled", directory / f"{SB3_ENV_ID}.zip"
    pickled = pickle.dumps(MarkerPickle(marker_path))
    with zipfile.ZipFile(zip_path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    attributes = json.loads(members["data"]) | {"policy_class": {":serialized:": base64.b64encode(pickled).decode()}}
    with zipfile.ZipFile(zip_path, "w") as archive:
        for name, contents in (members | {"data": json.dumps(attributes)}).items():
            archive.writestr(name, contents)
    (directory / SB3_ENV_ID / "vecnormalize.pkl").write_bytes(pickled)
    yield directory
    assert not marker_path.exists()
    pickle.loads(pickled)
    assert marker_path.exists()


@pytest.mark.parametrize("filename", ["", "manifest.json", "policy.safetensors", f"{SB3_ENV_ID}.zip"])
def test_load_agent_reads_agent_directory_without_unpickling(sb3_directory, filename):
    agent = load_agent(sb3_directory / filename)
    assert agent.run.directory == sb3_directory
    assert evaluate(agent, 1, env_kwargs={"max_episode_steps": 5}).summary["length"] == 5


def test_load_agent_rejects_zip_and_zoo_run_without_unpickling(sb3_directory):
    (sb3_directory / "manifest.json").unlink()
    (sb3_directory / SB3_ENV_ID / "args.yml").write_text(f"env: {SB3_ENV_ID}")
    for source in (sb3_directory / f"{SB3_ENV_ID}.zip", sb3_directory):
        with pytest.raises(ValueError, match="contains pickles, which are not read here"):
            load_agent(source)


def test_load_agent_rejects_zip_with_other_weights_without_unpickling(sb3_directory):
    for filename in ("manifest.json", "policy.safetensors"):
        shutil.copy(resolve_agent_directory("flat") / filename, sb3_directory)
    with pytest.raises(ValueError, match="could not be verified against"):
        load_agent(sb3_directory / f"{SB3_ENV_ID}.zip")


def test_load_agent_rejects_pickle_file_without_unpickling(sb3_directory):
    pickle_path = sb3_directory / SB3_ENV_ID / "vecnormalize.pkl"
    with pytest.raises(ValueError, match="is not a stored agent"):
        load_agent(pickle_path)
    with pytest.raises(ValueError, match="is not a valid SB3 zip"):
        load_agent(shutil.copy(pickle_path, sb3_directory / "renamed.zip"))


@pytest.mark.parametrize(
    ("name", "kwargs", "error_type", "message"),
    [
        ("hrl-compcat", {}, ValueError, "did you mean 'hrl-compact'"),
        ("planner", {"look_ahead": 0}, ValueError, "look_ahead"),
        ("flat", {"revision": "main"}, ValueError, "revision"),
        ("flat", {"look_ahead": 3}, TypeError, "unexpected keyword argument 'look_ahead'"),
    ],
)
def test_load_agent_rejects_invalid_arguments(name, kwargs, error_type, message):
    with pytest.raises(error_type, match=message):
        load_agent(name, **kwargs)


@pytest.mark.parametrize(
    ("job_overrides", "message"),
    [
        ({"env_id": "this:Zen-v0"}, "unknown environment"),
        ({"env_id": "PaddleBreakout-v0"}, "shape"),
        ({"env_kwargs": {"render_mode": "human"}}, "unexpected keyword argument"),
    ],
)
def test_load_agent_rejects_manifest_with_invalid_job(job_overrides, message, tmp_path):
    directory = shutil.copytree(resolve_agent_directory("flat"), tmp_path / "agent")
    manifest = json.loads((directory / "manifest.json").read_text())
    (directory / "manifest.json").write_text(json.dumps(manifest | {"job": manifest["job"] | job_overrides}))
    with pytest.raises(ValueError, match=message):
        load_agent(directory)


def test_agents_and_rendering_require_neither_pytorch_nor_zipfile():
    script = """
import sys, zipfile
sys.modules["torch"] = sys.modules["stable_baselines3"] = zipfile.ZipFile = None
import gymnasium as gym, gym_asteroid_dodge
assert "numba" not in sys.modules
env = gym.make("AsteroidDodgeFullManager-v0", render_mode="rgb_array")
env.reset(), env.step(0), env.render()
print(gym_asteroid_dodge.evaluate("hrl-compact", 1).summary["episodes"])
"""
    result = run_python("-c", script, SDL_VIDEODRIVER=None)
    assert (result.stdout, result.stderr) == ("1\n", "")
