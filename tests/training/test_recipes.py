"""Parsing recipes, and planning runs from them."""

import pytest
from gym_asteroid_dodge.hyperparams import load_config

from gym_asteroid_dodge.storage.files import parse_yaml
from gym_asteroid_dodge.storage.recipe import RecipeEntry, has_callback, parse_entries, rename_entries
from gym_asteroid_dodge.storage.runs import Run
from gym_asteroid_dodge.storage.sources import ZOO, get_bundled_agents, resolve_agent_directory
from gym_asteroid_dodge.training.recipes import TrainOverrides, plan_runs
from tests.helpers import ROOT, requires_train_extra


def test_recipe_files_are_ascii():
    """RL Zoo opens them with the locale's encoding."""
    assert all(path.read_bytes().isascii() for path in (ROOT / "hyperparams").glob("*.yml"))


def test_recipe_file_may_have_bom_crlf_and_exponents():
    text = (ROOT / "hyperparams/dqn.yml").read_text(encoding="utf-8").replace("0.001", "1e-3").replace("\n", "\r\n")
    assert parse_yaml(text.encode("utf-8-sig"), "dqn.yml") == load_config("dqn")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, []),
        ("pkg.First", [("pkg.First", {})]),
        ({"pkg.First": {"size": 1}}, [("pkg.First", {"size": 1})]),
        (["pkg.First", {dict: {"size": 1}}], [("pkg.First", {}), (dict, {"size": 1})]),
    ],
    ids=["none", "string", "mapping", "list"],
)
def test_parse_entries_accepts_each_rl_zoo_notation(value, expected):
    assert parse_entries(value) == [RecipeEntry(*entry) for entry in expected]


def test_entries_are_matched_by_whole_name():
    (entry,) = parse_entries("pkg.module.OldName")
    assert (entry.package, entry.name) == ("pkg", "OldName")
    recipe = {"callback": ["pkg.module.OldName"]}
    assert has_callback(recipe, "OldName") and not has_callback(recipe, "Name") and not has_callback({}, "OldName")


def test_rename_entries_preserves_notation():
    assert rename_entries("pkg.Old", "Old", "New") == "pkg.New"
    actual = rename_entries([{"pkg.Old": {"by": "pkg.Old"}}, "pkg.VeryOld", dict], "Old", "New")
    assert actual == [{"pkg.New": {"by": "pkg.Old"}}, "pkg.VeryOld", dict]


@pytest.mark.parametrize("name", [name for name, entry in get_bundled_agents().items() if "run" in entry])
def test_bundled_agent_is_finished_run_of_its_recipe(name):
    runs = Run.open(resolve_agent_directory(name)).components
    plans = plan_runs(name, get_bundled_agents()[name]["training_seed"], TrainOverrides())
    for run, plan in zip(runs, plans, strict=True):
        job = run.manifest.job
        expected = plan.with_worker(runs[0].manifest.sha256).job if run.worker else plan.job
        assert job.model_dump(exclude={"code"}) == expected.model_dump(exclude={"code"})
        assert run.manifest.training.finished
        assert Run.open(ZOO / job.algo / f"{job.env_id}_1").manifest == run.manifest


@pytest.mark.parametrize(("env_id", "expected"), [("PaddleBreakoutGrid-v0", 0), ("AsteroidDodgeReachWorker-v0", None)])
def test_classic_recipe_clips_only_breakout_rewards(env_id, expected):
    (plan,) = plan_runs("breakout-sarsa", 0, TrainOverrides(env_id=env_id))
    assert plan.job.hyperparams["max_reward"] == expected


def test_each_component_gets_settings_that_its_env_accepts():
    overrides = TrainOverrides(settings={"subgoal_bonus": 0.1, "gamma": 0.9, "interval": 4})
    worker, manager = plan_runs("hrl-compact", 0, overrides)
    assert worker.job.env_kwargs == {"task": "compact", "subgoal_bonus": 0.1, "interval": 4}
    assert manager.job.env_kwargs == {"worker_observation": "compact", "gamma": 0.9, "interval": 4}


@requires_train_extra
def test_plan_runs_rejects_n_steps_with_collision_replay():
    with pytest.raises(ValueError, match="n_steps must be 1 with collision replay"):
        plan_runs("flat", 0, TrainOverrides(hyperparams={"n_steps": 5}))
