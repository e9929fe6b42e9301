"""Classifying agent sources."""

import shutil
import sys
from pathlib import Path

import pytest

from gym_asteroid_dodge import evaluate, load_agent
from gym_asteroid_dodge.publishing import export
from gym_asteroid_dodge.storage.sources import (
    ZOO,
    AgentSource,
    SourceKind,
    get_bundled_agents,
    parse_source,
    resolve_agent_directory,
)

ZOO_RUN = "logs/ppo/AsteroidDodge-v0_1"
# `parse_source` reads none of these files, so they can be empty.
FILE_PATHS = [
    "runs/agent/manifest.json",
    "runs/agent/policy.safetensors",
    "runs/agent/best_model.zip",
    "runs/model.zip",
    "runs/worker.safetensors",
    "other/notes.txt",
    f"{ZOO_RUN}/AsteroidDodge-v0/args.yml",
    "logs/dqn/AsteroidDodge-v0_1/AsteroidDodge-v0/args.yml",
    "logs/dqn/AsteroidDodge-v0_1/manifest.json",
]


@pytest.fixture(autouse=True)
def create_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "gym_asteroid_dodge.storage.hub", None)  # a download raises ImportError
    for path in map(Path, FILE_PATHS):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("planner", AgentSource(SourceKind.SCRIPTED, name="planner")),
        ("bundled:stay", AgentSource(SourceKind.SCRIPTED, name="stay")),
        ("flat", AgentSource(SourceKind.STORED, ZOO / get_bundled_agents()["flat"]["run"])),
        ("bundled:flat", AgentSource(SourceKind.STORED, ZOO / get_bundled_agents()["flat"]["run"])),
        ("owner/repo", AgentSource(SourceKind.HUB, name="owner/repo")),
        ("owner/repo.v2@refs/pr/1", AgentSource(SourceKind.HUB, name="owner/repo.v2", revision="refs/pr/1")),
    ],
)
def test_parse_source_classifies_names(source, expected):
    assert parse_source(source) == expected


@pytest.mark.parametrize("path_type", [str, Path])
@pytest.mark.parametrize(
    ("source", "expected_kind", "expected_path"),
    [
        ("runs/agent", SourceKind.STORED, "runs/agent"),
        ("runs/agent/manifest.json", SourceKind.STORED, "runs/agent"),
        ("runs/agent/policy.safetensors", SourceKind.STORED, "runs/agent"),
        ("logs/dqn/AsteroidDodge-v0_1", SourceKind.STORED, "logs/dqn/AsteroidDodge-v0_1"),
        ("runs/agent/best_model.zip", SourceKind.SB3, "runs/agent/best_model.zip"),
        ("runs/model.zip", SourceKind.SB3, "runs/model.zip"),
        (ZOO_RUN, SourceKind.SB3, ZOO_RUN),
        ("runs/worker.safetensors", SourceKind.WEIGHTS, "runs/worker.safetensors"),
    ],
)
def test_parse_source_classifies_paths(source, expected_kind, expected_path, path_type):
    assert parse_source(path_type(source)) == AgentSource(expected_kind, Path(expected_path))


def test_parse_source_expands_home_directory(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    assert parse_source("~/runs/agent") == AgentSource(SourceKind.STORED, tmp_path / "runs/agent")


@pytest.mark.parametrize(
    ("source", "revision"), [("runs/agent", "v1"), ("runs/agent@v1", None), ("runs/agent@v1", "v1")]
)
def test_revision_selects_repository_over_existing_directory(source, revision):
    assert parse_source(source, revision) == AgentSource(SourceKind.HUB, name="runs/agent", revision="v1")


@pytest.mark.parametrize(
    ("source", "revision", "error_type", "message"),
    [
        (3, None, TypeError, "agent must be a name, a path or 'owner/repo', got int"),
        ("plannr", None, ValueError, "did you mean 'planner'"),
        ("bundled:flta", None, ValueError, "did you mean 'flat'"),
        ("flat", "v1", ValueError, "requires a Hub repository"),
        (Path("runs/agent"), "v1", ValueError, "requires a Hub repository"),
        ("owner/repo@v1", "v2", ValueError, "conflicts with the revision"),
        ("./missing", None, FileNotFoundError, "does not exist"),
        ("missing.zip", None, FileNotFoundError, "does not exist"),
        ("runs/missing.safetensors", None, FileNotFoundError, "does not exist"),
        (Path("owner/repo"), None, FileNotFoundError, "does not exist"),
        (Path("flat"), None, FileNotFoundError, "does not exist"),
        ("other", None, ValueError, r"no manifest\.json and no SB3 model"),
        ("other/notes.txt", None, ValueError, "is not a stored agent"),
        ("logs", None, ValueError, "got the RL Zoo log directory logs; pass a run such as"),
    ],
)
def test_parse_source_rejects_invalid_source(source, revision, error_type, message):
    with pytest.raises(error_type, match=message):
        parse_source(source, revision)


@pytest.mark.parametrize(
    ("source", "message"),
    [("planner", "has no weights"), (ZOO_RUN, "is not a stored agent"), ("runs/worker.safetensors", "no manifest")],
)
def test_resolve_agent_directory_rejects_source_without_manifest(source, message):
    with pytest.raises(ValueError, match=message):
        resolve_agent_directory(source)


def test_name_of_both_bundled_agent_and_directory_is_rejected():
    flat_directory = resolve_agent_directory("flat")
    for name in ("stay", "tuned", "flat"):
        shutil.copytree(flat_directory, name)
    for name in ("stay", "tuned"):
        message = f"write ./{name} or bundled:{name}"
        with pytest.raises(ValueError, match=message):
            load_agent(name)
        with pytest.raises(ValueError, match=message):
            export(name, "exported")
    sources = "./tuned", "flat", "bundled:tuned", "bundled:stay"
    lengths = {source: evaluate(source, 1).summary["length"] for source in sources}
    assert lengths["./tuned"] == lengths["flat"]
    assert lengths["bundled:tuned"] == 2000 and lengths["bundled:stay"] < 200
