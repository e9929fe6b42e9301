"""Files that earlier releases stored still load and give the same episodes. The fixtures are never regenerated."""

import json
import shutil

import gymnasium as gym
import numpy as np
import pytest

from gym_asteroid_dodge import evaluate, load_agent
from gym_asteroid_dodge.studies import run_benchmark, run_study
from gym_asteroid_dodge.studies.results import Results, Scorecard
from gym_asteroid_dodge.viewing.interactive import BestScoreFile, HumanPlayViewer
from tests.helpers import ROOT, assert_tree_equal, requires_train_extra

DATA = ROOT / "tests/data"
RELEASE = DATA / "release-02d45f9"
EXPECTED = json.loads((RELEASE / "expected.json").read_bytes())


@pytest.fixture
def release_copy(tmp_path):
    return shutil.copytree(RELEASE, tmp_path / "release")


def get_episodes(results):
    return {(name, seed): trial.episodes for name, trials in results.trials.items() for seed, trial in trials.items()}


def test_format_1_states_resume():
    for env_id, saved in json.loads((DATA / "format-1/expected.json").read_bytes())["states"].items():
        env = gym.make(env_id).unwrapped
        env.set_state(saved["state"])
        assert [env.step(0) for _ in range(5)][-1][0].tolist() == saved["five_steps_left"]


@pytest.mark.parametrize("directory", ["format-1", "format-2"])
def test_agents_of_earlier_formats_reproduce_episodes(directory):
    expected = json.loads((DATA / directory / "expected.json").read_bytes())["lengths"]
    assert evaluate(DATA / directory / "agent", len(expected)).episodes["length"].tolist() == expected


@pytest.mark.parametrize("name", EXPECTED["agents"])
def test_released_agents_reproduce_episodes(name):
    episodes = evaluate(load_agent(RELEASE / "agents" / name), 4).episodes
    assert {metric: values.tolist() for metric, values in episodes.items()} == EXPECTED["agents"][name]


@requires_train_extra
@pytest.mark.parametrize("name", ["compiled-dqn", "sb3-masked", "deep-set", "normalized"])
def test_released_agents_load_as_sb3_models_that_reproduce_episodes_and_train(name):
    from gym_asteroid_dodge.training import load_model

    model = load_model(RELEASE / "agents" / name)
    assert evaluate(model, 4).episodes["length"].tolist() == EXPECTED["agents"][name]["length"]
    assert model.learn(8).num_timesteps >= 8


@pytest.mark.parametrize("saved", EXPECTED["states"], ids=lambda saved: saved["env_id"])
def test_released_states_resume(saved):
    settings = {name: value for name, value in saved["settings"].items() if name != "reward"}  # it had no effect
    env = gym.make(saved["env_id"], **settings).unwrapped
    env.set_state(saved["state"])
    assert [env.step(2)[1] for _ in saved["rewards"]] == saved["rewards"]
    assert env.get_state() | {"settings": None} == saved["final_state"] | {"settings": None}


@pytest.mark.parametrize("saved", EXPECTED["specs"])
def test_released_env_specs_reproduce_rewards(saved):
    env = gym.make(gym.envs.registration.EnvSpec.from_json(saved["spec"]))
    env.reset(seed=7)
    assert [env.step(2)[1] for _ in saved["rewards"]] == saved["rewards"]


def test_released_study_resumes_with_same_results_and_keeps_its_files(release_copy):
    directory = release_copy / "study"
    before, stored_files = Results.read(directory), [*directory.glob("*/*/*"), *directory.glob("scores/*")]
    assert not any(trial.error for trial in run_study(release_copy / "study.yml", directory, jobs=1))
    after = Results.read(directory)
    # That release counted actions, not environment steps, in Breakout's length.
    action_counts, lengths = (results.trials["repeat"][1].episodes.pop("length") for results in (before, after))
    assert_tree_equal(action_counts, np.ceil(lengths / 4))
    assert_tree_equal(get_episodes(after), get_episodes(before))
    assert before.get_curves("mine")
    assert_tree_equal(after.get_curves("mine"), before.get_curves("mine"))
    assert len(stored_files) == 10 and all(path.exists() for path in stored_files)


def test_released_benchmark_output_stays_readable_and_is_never_mixed(release_copy):
    directory = release_copy / "benchmark"
    shutil.copytree(release_copy / "agents/compiled-dqn", directory / "runs/stored")
    before = {path: path.read_bytes() for path in directory.rglob("*.*")}
    arguments = [f"{release_copy}/method.py:stay"], ["flat"]
    with pytest.raises(FileExistsError, match=r"version 1, .* version 2"):
        run_benchmark(directory, *arguments, seeds=1, jobs=1)
    assert {path: path.read_bytes() for path in directory.rglob("*.*")} == before
    assert load_agent(directory / "runs/stored").run

    run_benchmark(release_copy / "new", *arguments, seeds=1, jobs=1)  # this track is unchanged
    old_scores, new_scores = (
        Scorecard.read(path).get_scores("flat", "method:stay") for path in (directory, release_copy / "new")
    )
    assert old_scores.tolist() == new_scores.tolist()


def test_released_best_scores_load():
    best_scores = BestScoreFile(RELEASE / "best-scores.json")
    viewers = [HumanPlayViewer("AsteroidDodge-v0", settings, 0, best_scores) for settings in ({}, {"paddle_width": 5})]
    assert [viewer.best_score for viewer in viewers] == [123, 45]
