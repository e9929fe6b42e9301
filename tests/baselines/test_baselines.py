"""Each baseline uses only the public API, keeps to its budget, and solves an easy case."""

import ast
import re

import numpy as np
import pytest
from gym_asteroid_dodge.baselines import hrl_count, scripted
from gym_asteroid_dodge.baselines.hrl_count import Manager, train_manager

from gym_asteroid_dodge import evaluate
from gym_asteroid_dodge.core import metering
from gym_asteroid_dodge.studies.tracks import read_tracks
from tests.helpers import ROOT, requires_train_extra

ROUTE_ID = "AsteroidDodgeRouteLanding-v0"
PUBLIC_NAMES = set(re.findall(r":: (\S+)", (ROOT / "docs/api.rst").read_text(encoding="utf-8")))
EASY_SETTINGS = {"route_distribution": "uniform", "stops": 1, "route_seed": 2, "spawn_interval": 10_000}


@pytest.mark.parametrize("path", sorted((ROOT / "baselines").glob("[a-z]*.py")), ids=lambda path: path.name)
def test_baseline_imports_only_public_names(path):
    imports = [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.ImportFrom)]
    names = {f"{node.module}.{alias.name}" for node in imports for alias in node.names}
    assert {name for name in names if name.startswith("gym_asteroid_dodge")} <= PUBLIC_NAMES


@requires_train_extra
@pytest.mark.parametrize("module_name", ["ppo_count", "option_critic"])
def test_flat_baseline_learns_one_stop_within_budget(module_name, monkeypatch):
    monkeypatch.setattr(metering, "_usage", None)
    train = pytest.importorskip(f"gym_asteroid_dodge.baselines.{module_name}").train
    variant = read_tracks()["route"].make_variant("mine:train", 1, EASY_SETTINGS)
    evaluation, audit = variant.run_function(
        lambda: train(ROUTE_ID, EASY_SETTINGS, 20_480, 1, action_repeat=4, num_envs=8, bonus=0.01), 1
    )
    assert audit == (20_480, False, "") and evaluation.summary["routes"] > 55


def test_hierarchy_learns_a_route_within_budget_on_its_own_worker(tmp_path, monkeypatch):
    monkeypatch.setattr(metering, "_usage", None)
    settings = {"route_distribution": "uniform", "stops": 4}
    variant = read_tracks()["route"].make_variant("mine:train", 1, settings)
    evaluation, audit = variant.run_function(lambda: hrl_count.train(ROUTE_ID, settings, 300_000, 1, tmp_path), 10)
    assert evaluation.summary["routes"] > 11
    assert 299_000 < audit.paddle_steps <= 300_000 and audit[1:] == (True, "")


def test_manager_finds_a_long_route_only_with_the_bonus():
    env_kwargs = {"route_distribution": "uniform", "stops": 12, "interval": 32}
    managers = [Manager(train_manager(env_kwargs, 60_000, 1, bonus, 0), env_kwargs) for bonus in (0.1, 0)]
    with_bonus, without_bonus = (evaluate(manager, 10).summary["routes"] for manager in managers)
    assert with_bonus > 4 and without_bonus == 0


def test_scripted_route_policy_finds_stops_by_trial_and_error():
    settings = {"route_distribution": "uniform", "stops": 4, "route_seed": 2}
    episodes = evaluate(scripted.train(ROUTE_ID, settings, 0, 0), 3, env_id=ROUTE_ID, env_kwargs=settings).episodes
    assert np.all(episodes["routes"] >= 3) and np.all(episodes["length"] == 2_000)
