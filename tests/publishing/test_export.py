"""Exporting an agent to a local directory."""

import sys

import pytest
from huggingface_hub.utils import validate_repo_id

from gym_asteroid_dodge import evaluate, load_agent
from gym_asteroid_dodge.publishing import export
from gym_asteroid_dodge.publishing.repositories import get_short_name
from gym_asteroid_dodge.storage.sources import get_bundled_agents
from tests.helpers import assert_tree_equal


@pytest.mark.parametrize(
    ("name", "checkpoint_count"), [("hrl-full", 2), ("wide-tuned", 1), ("planner", 0), ("breakout-sarsa", 0)]
)
def test_exported_agent_matches_original(name, checkpoint_count, tmp_path, monkeypatch):
    monkeypatch.setattr("gym_asteroid_dodge.viewing.video.DEFAULT_SECONDS", 2)
    directory = tmp_path / "mes agents" / "é"
    export(name, directory)
    assert_tree_equal(evaluate(load_agent(directory), 3).episodes, evaluate(name, 3).episodes)
    assert (directory / "replay.mp4").stat().st_size > 5_000
    assert len(list(directory.rglob("*.zip"))) == checkpoint_count
    entry = get_bundled_agents()[name]
    assert f"{entry['summary'][entry['measure']]:.2f}" in (directory / "README.md").read_text("utf-8")


def test_export_rejects_nonempty_directory(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(FileExistsError, match="already in use"):
        export("flat", tmp_path)
    assert list(tmp_path.iterdir()) == [tmp_path / "notes.txt"]


def test_interrupted_export_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.setattr("gym_asteroid_dodge.publishing.repositories.record", lambda *_: sys.exit())
    with pytest.raises(SystemExit):
        export("flat", tmp_path / "new")
    assert list(tmp_path.iterdir()) == []


def test_long_name_is_truncated_to_valid_repository_name():
    name = get_short_name("a" * 69 + "-b")
    validate_repo_id(f"ada/asteroid-dodge-{name}")
    assert name == "a" * 69
