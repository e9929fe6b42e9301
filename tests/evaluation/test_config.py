"""A score is reported with the settings that it was measured with."""

import json

import pytest
import yaml
from gymnasium.vector import VectorWrapper
from typer.testing import CliRunner

from gym_asteroid_dodge import evaluate, load_agent
from gym_asteroid_dodge.cli import app
from gym_asteroid_dodge.publishing import export
from gym_asteroid_dodge.training import train
from tests.helpers import assert_tree_equal

SHORT_EPISODES = {"max_episode_steps": 60}


def invoke_cli(*arguments):
    """Run a command in this process, and return its standard output."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def make_setting_wrapper(name, get_values):
    """Return a vector wrapper class whose `reset` assigns `get_values(seed)` to the setting `name`."""

    class SetOnReset(VectorWrapper):
        def reset(self, *, seed=None, options=None):
            self.unwrapped.set_attr(name, get_values(seed))
            return self.env.reset(seed=seed, options=options)

    return SetOnReset


class SetSpawnInterval(VectorWrapper):
    def reset(self, *, seed=None, options=None):
        self.unwrapped.call("set_wrapper_attr", "spawn_interval", 2)
        return self.env.reset(seed=seed, options=options)


@pytest.mark.parametrize("name", ["autoreset_mode", "num_envs", "copy"])
def test_evaluate_rejects_vector_env_arguments(name):
    with pytest.raises(ValueError, match=f"env_kwargs must not contain {name}"):
        evaluate("stay", env_kwargs={name: "SameStep"})


def test_evaluate_command_rejects_seed_as_setting():
    with pytest.raises(ValueError, match="pass --seed"):
        invoke_cli("evaluate", "random", "--set", "seed=3")


@pytest.mark.parametrize("agent", ["flat", lambda _: 1], ids=["builtin", "function"])
def test_evaluate_reports_setting_changed_by_vector_wrapper(agent):
    actual = evaluate(agent, 6, env_kwargs=SHORT_EPISODES, wrappers=[SetSpawnInterval])
    assert actual.settings == SHORT_EPISODES | {"spawn_interval": 2, "wrappers": ["SetSpawnInterval"]}
    assert_tree_equal(actual.episodes, evaluate(agent, 6, env_kwargs=SHORT_EPISODES | {"spawn_interval": 2}).episodes)


@pytest.mark.parametrize("agent", ["flat", lambda _: 1], ids=["builtin", "function"])
@pytest.mark.parametrize("is_default", [False, True])
def test_evaluate_rejects_vector_wrapper_that_overrides_env_kwargs(agent, is_default):
    requested = load_agent("stay").task.settings.spawn_interval if is_default else 9
    with pytest.raises(ValueError, match=f"spawn_interval={requested}, but a wrapper changed it to 2"):
        evaluate(agent, 2, env_kwargs={"spawn_interval": requested}, wrappers=[SetSpawnInterval])


def test_evaluate_accepts_wrapper_that_sets_requested_value():
    wrapper = make_setting_wrapper("speeds", lambda seed: (1, 3))
    assert evaluate("stay", 2, env_kwargs={"speeds": [1, 3]}, wrappers=[wrapper]).settings["speeds"] == [1, 3]


def test_setting_changed_by_wrapper_replaces_agent_setting():
    result = evaluate(load_agent("stay", spawn_interval=9), 2, wrappers=[SetSpawnInterval])
    assert result.settings["spawn_interval"] == 2


def test_settings_changed_by_wrapper_are_json_values():
    settings = evaluate(lambda _: 1, 1, wrappers=[make_setting_wrapper("speeds", lambda seed: (1, 3))]).settings
    assert settings["speeds"] == [1, 3] and json.loads(json.dumps(settings)) == settings


@pytest.mark.parametrize("values", [[9, 2, 2], [2, 9, 2], [2, 2, 9]], ids=str)
@pytest.mark.parametrize("is_batched", [False, True])
def test_setting_that_differs_between_episodes_is_reported_or_rejected(values, is_batched):
    agent = load_agent("stay", spawn_interval=9) if is_batched else lambda _: 1
    wrappers = [make_setting_wrapper("spawn_interval", lambda seed: values if is_batched else values[seed])]
    assert evaluate(agent, 3, wrappers=wrappers).settings["spawn_interval"] == "varies"
    with pytest.raises(ValueError, match="spawn_interval=9, but a wrapper changed it to 2"):
        evaluate(agent, 3, env_kwargs={"spawn_interval": 9}, wrappers=wrappers)


def test_every_score_reports_non_default_training_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    notes, settings = [], {"spawn_interval": 500}
    train(
        "breakout-sarsa",
        "trained",
        progress=lambda env_id, step, total_steps, note: notes.append(note),
        env_id="AsteroidDodgeLanding-v0",
        steps=2000,
        settings=settings,
        hyperparams={"episodes": 1},
    )
    assert notes[1].endswith("on spawn_interval=500")
    trained_row, stay_row = invoke_cli("evaluate", "trained", "stay", "--episodes", 2).splitlines()[-2:]
    assert trained_row.endswith("spawn_interval=500") and "=" not in stay_row
    assert json.loads(invoke_cli("evaluate", "trained", "--episodes", 2, "--json"))["trained"]["settings"] == settings
    export("trained", "exported")
    _, front_matter, body = (tmp_path / "exported/README.md").read_text("utf-8").split("---\n", 2)
    dataset = yaml.safe_load(front_matter)["model-index"][0]["results"][0]["dataset"]
    assert (dataset["name"], dataset["args"]) == ("AsteroidDodge-v0 (spawn_interval=500)", settings)
    assert "| spawn_interval=500 |" in body


def test_paper_results_are_shown_only_for_default_settings():
    assert "(paper)" in invoke_cli("evaluate", "hrl-reach", "--episodes", 2)
    output = invoke_cli("evaluate", "hrl-reach", "--episodes", 2, "--set", "interval=4")
    assert "interval=4" in output and "(paper)" not in output
