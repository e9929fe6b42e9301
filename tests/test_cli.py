"""The command-line interface."""

import json

import pytest

from gym_asteroid_dodge import evaluate
from gym_asteroid_dodge.cli import parse_pairs
from gym_asteroid_dodge.storage.sources import ZOO, get_bundled_agents
from tests.helpers import KEY_PRESS_SCRIPT, get_cli_error, make_config_variables, run_cli, run_python


def test_help_imports_no_slow_library():
    result = run_python("-X", "importtime", "-m", "gym_asteroid_dodge", "--help")
    assert all(
        command in result.stdout
        for command in ("agents", "evaluate", "play", "watch", "record", "train", "study", "export", "publish")
    )
    assert not any(
        f" {name}\n" in result.stderr for name in ("numba", "torch", "pygame", "matplotlib", "huggingface_hub")
    )


def test_agents_lists_bundled_agents():
    lines = {line.split()[0]: " ".join(line.split()) for line in run_cli("agents").stdout.splitlines()[2:]}
    assert list(lines) == list(get_bundled_agents())
    assert lines["stay"] == "stay AsteroidDodge-v0 length 58 ± 5 Stands still"


def test_agents_prints_zoo_directory():
    assert run_cli("agents", "--folder").stdout == f"{ZOO}\n"


def test_evaluate_prints_table_and_saves_plot(tmp_path):
    output = run_cli("evaluate", "--episodes", 5, "--plot", tmp_path / "lengths.png").stdout
    assert output.count("(paper)") == 4 and "1,031 ± 99" in output and "In region" in output
    assert f"{evaluate('flat', 5).summary['length']:,.0f} ± " in output
    assert (tmp_path / "lengths.png").stat().st_size > 10_000
    assert "already exists" in get_cli_error("evaluate", "--plot", tmp_path / "lengths.png")


def test_evaluate_prints_strict_json():
    output = run_cli("evaluate", "planner", "breakout-sarsa", "--json", "--episodes", 1, "--seed", 3).stdout
    report = json.loads(output, parse_constant=pytest.fail)
    assert (report["planner"]["length"], report["planner"]["steps_per_collision"]) == (2000, None)
    assert report["breakout-sarsa"]["score"] == evaluate("breakout-sarsa", 1, 3).summary["score"]


def test_play_and_watch_finish_an_episode(tmp_path):
    short_episode = ["--games", 1, "--set", "speeds=[31]", "--set", "paddle_width=31"]
    summary = "Steps: 5. Completed episodes: 1."  # the first rock spawns on step 4, and collides on step 5
    assert run_cli("watch", "hrl-compact", "--explain", *short_episode).stdout.endswith(f"{summary}\n")
    script = f"{KEY_PRESS_SCRIPT}from gym_asteroid_dodge.cli import main; main()"
    result = run_python("-c", script, "play", *short_episode, **make_config_variables(tmp_path))
    assert result.stdout.endswith(f"{summary} Last length: 5. Best length: 5.\n")
    assert len(list(tmp_path.rglob("gym-asteroid-dodge/best-scores.json"))) == 1


def test_train_prints_summary_when_piped(tmp_path):
    lines = run_cli("train", "breakout-sarsa", "--steps", 5_000, "--out", tmp_path).stderr.splitlines()
    assert len(lines) <= 3 and "5,000 of 5,000  finished" in lines[-1]


def test_options_accept_common_notations(tmp_path):
    for text in ("(1, 3)", "1,3", "[1, 3]", "1, 3"):
        assert parse_pairs([f"speeds={text}"]) == {"speeds": [1, 3]}
    home = {"HOME": tmp_path, "USERPROFILE": tmp_path}
    run_cli("train", "breakout-sarsa", "--steps", "1e3", "--out=~/mine", cwd=tmp_path, **home)
    assert json.loads((tmp_path / "mine/manifest.json").read_text())["job"]["steps"] == 1000
    assert not (tmp_path / "~").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["evaluate", "flta"], "did you mean 'flat'"),
        (["evaluate", "flat", "--set", "padle_width=3"], "did you mean 'paddle_width'"),
        (["evaluate", "--plot", "x.txt"], ".png"),
        (["play", "chess"], "'breakout'"),
        (["train", "planner", "--out", "x"], "unknown trainable agent"),
        (["train", "flat", "--joint", "--out", "x"], "flat has no manager"),
        (["train", "hrl-compact", "--hyperparam", "frame_stack=2", "--out", "x"], "a worker cannot stack frames"),
        (
            ["train", "hrl-compact", "--joint", "--hyperparam", "normalize=true", "--out", "x"],
            "joint training, the compiled DQN cannot run this recipe: normalize",
        ),
        (["train", "quick", "--hyperparam", "normalize=true", "--hyperparam", "frame_stack=2", "--out", "x"], "SB3"),
        (["study", "nothing", "--out", "x"], "unknown study"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(arguments, message, tmp_path):
    assert message in get_cli_error(*arguments, cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("arguments", [("--debug", "evaluate", "missing"), ("evaluate", "missing", "--debug")])
def test_debug_shows_traceback(arguments):
    assert "Traceback (most recent call last)" in run_python("-m", "gym_asteroid_dodge", *arguments, check=False).stderr
