"""SB3 models of the goal ID as live and stored workers."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest

from gym_asteroid_dodge import evaluate, load_agent
from gym_asteroid_dodge.publishing import export
from gym_asteroid_dodge.viewing import record
from gym_asteroid_dodge.wrappers import Manager
from tests.dodge.test_managers import assert_same_trajectories
from tests.helpers import MANAGER_IDS, assert_tree_equal

pytest.importorskip("sb3_contrib")

import torch
from sb3_contrib import QRDQN
from stable_baselines3 import DQN, PPO, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import CombinedExtractor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from stable_baselines3.dqn import MultiInputPolicy

from gym_asteroid_dodge.training import load_model, make_sb3_env, save_agent
from tests.sb3.helpers import DODGE_ID, MANAGER_ID, evaluate_lengths, make_model

GOAL_ID = "AsteroidDodgeGoal-v0"


class CustomExtractor(CombinedExtractor):
    pass


class GoalSwappingPolicy(MultiInputPolicy):
    def obs_to_tensor(self, observation):
        return super().obs_to_tensor(observation | {"achieved_goal": observation["desired_goal"]})


class PreprocessingWorker:
    """Bypasses the wrappers of `model` and applies `preprocess` instead."""

    def __init__(self, model, preprocess):
        self.predict = lambda observations, deterministic: model.predict(preprocess(observations), deterministic=True)


def make_goal_model(env=None, policy="MultiInputPolicy", algorithm=DQN, **kwargs):
    """Return an untrained model whose weights are large enough for its actions to depend on its observations."""
    if algorithm is not PPO:
        kwargs["buffer_size"] = 1_000
    model = algorithm(policy, env or make_sb3_env(GOAL_ID, 2), seed=1, **kwargs)
    for parameter in model.policy.parameters():
        torch.nn.init.normal_(parameter, std=0.5 if parameter.ndim > 1 else 0.01)
    return model


@pytest.fixture(scope="module")
def model():
    return make_goal_model(replay_buffer_class=HerReplayBuffer, learning_starts=400)


@pytest.fixture(scope="module")
def directory(model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("worker")
    save_agent(model, directory)
    return directory


@pytest.mark.parametrize("env_id", MANAGER_IDS)
def test_stored_worker_matches_live_worker(env_id, model, directory):
    workers = model, directory, load_agent(directory)
    assert_same_trajectories([gym.make(env_id, worker=worker, worker_observation="goal") for worker in workers])
    trajectories = []
    for worker in workers:
        envs = gym.make_vec(env_id, 3, worker=worker, worker_observation="goal")
        trajectories.append([envs.reset(seed=0), *map(envs.step, np.random.default_rng(0).integers(12, size=(20, 3)))])
        assert_tree_equal(trajectories[-1], trajectories[0])


def test_stored_worker_matches_live_worker_in_manager_wrapper(model, directory):
    assert_same_trajectories([Manager(gym.make(DODGE_ID), worker, "goal") for worker in (model, directory)])


@pytest.mark.parametrize("algorithm", [DQN, QRDQN, PPO])
def test_stored_agent_matches_model(algorithm, tmp_path):
    model = make_goal_model(VecNormalize(make_sb3_env(GOAL_ID), norm_obs=False), algorithm=algorithm)
    save_agent(model, tmp_path)
    actual, expected = evaluate(tmp_path, 6).episodes, evaluate(model, 6).episodes
    assert expected["cross_lane"].any()
    for name in ("length", "cross_lane", "in_region"):
        assert_tree_equal(actual[name], expected[name])


def test_stored_worker_supports_record_export_and_load_model(model, directory, tmp_path):
    record([directory], tmp_path / "worker.mp4", steps=2, explain=True)
    export(directory, tmp_path / "exported")
    assert evaluate_lengths(tmp_path / "exported") == evaluate_lengths(model)
    loaded_model = load_model(tmp_path / "exported")
    assert evaluate_lengths(loaded_model) == evaluate_lengths(model)
    assert isinstance(loaded_model.learn(420).replay_buffer, HerReplayBuffer)


@pytest.mark.parametrize("is_live", [True, False])
@pytest.mark.parametrize("env_id", [MANAGER_ID, "AsteroidDodgeRouteManager-v0"])
def test_save_agent_stores_goal_worker_of_manager(env_id, is_live, model, directory, tmp_path):
    manager = make_model(make_sb3_env(env_id, worker=model if is_live else directory, worker_observation="goal"))
    save_agent(manager, tmp_path / "agent")
    assert evaluate_lengths(tmp_path / "agent") == evaluate_lengths(manager)
    assert evaluate_lengths(load_model(tmp_path / "agent")) == evaluate_lengths(manager)
    assert evaluate(load_model(tmp_path / "agent", worker=True), 1).env_id == GOAL_ID
    record([tmp_path / "agent"], tmp_path / "agent.mp4", steps=1, explain=True)


def test_live_worker_keeps_observation_wrappers():
    normalized_env = VecNormalize(make_sb3_env(GOAL_ID, 8, seed=0))
    normalized_env.reset()
    flattened_env = make_vec_env(GOAL_ID, wrapper_class=gym.wrappers.FlattenObservation)
    for model, preprocess in [
        (make_goal_model(normalized_env), normalized_env.normalize_obs),
        (make_goal_model(flattened_env, "MlpPolicy"), lambda batch: np.hstack([batch[key] for key in sorted(batch)])),
    ]:
        workers = model, PreprocessingWorker(model, preprocess)
        assert_same_trajectories([gym.make(MANAGER_ID, worker=each, worker_observation="goal") for each in workers])
        with pytest.raises(ValueError, match="pass worker_observation='goal'"):
            gym.make(MANAGER_ID, worker=model)


def test_goal_worker_requires_goal_observation(model, directory):
    for worker in (model, directory, load_agent(directory).policy):
        with pytest.raises(ValueError, match="pass worker_observation='goal'"):
            gym.make(MANAGER_ID, worker=worker)


@pytest.mark.parametrize(
    ("wrap", "kwargs", "message"),
    [
        (VecNormalize, {}, "VecNormalize to a Dict"),
        (partial(VecFrameStack, n_stack=2), {}, "VecFrameStack"),
        (None, {"policy_kwargs": {"features_extractor_class": CustomExtractor}}, "uses CustomExtractor"),
        (None, {"policy": GoalSwappingPolicy}, "outputs of its policy and wrappers differ"),
    ],
)
def test_save_agent_rejects_unsupported_goal_model(wrap, kwargs, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        save_agent(make_goal_model(wrap and wrap(make_sb3_env(GOAL_ID)), **kwargs), tmp_path)
