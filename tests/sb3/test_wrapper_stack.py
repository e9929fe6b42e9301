"""Evaluating a live SB3 model with the wrappers and settings of its training environment."""

from enum import IntEnum
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import NormalizeObservation, RescaleObservation

from gym_asteroid_dodge import evaluate, load_agent
from gym_asteroid_dodge.dodge.envs import DodgeEnv
from gym_asteroid_dodge.evaluation.resolution import resolve_agent
from gym_asteroid_dodge.viewing.runner import EpisodeRunner
from tests.helpers import PAPER_AGENTS, assert_tree_equal

pytest.importorskip("sb3_contrib")

from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnvWrapper, VecNormalize

from gym_asteroid_dodge.training import make_sb3_env, save_agent
from tests.sb3.helpers import (
    DODGE_ID,
    LANDING_ID,
    MANAGER_ID,
    DelayObservation,
    InvertObservation,
    evaluate_lengths,
    evaluate_lengths_with_sb3,
    make_model,
    make_policy_function,
)


class VecInvertObservation(VecEnvWrapper):
    def reset(self):
        return 1 - self.venv.reset()

    def step_wait(self):
        observations, *rest = self.venv.step_wait()
        return 1 - observations, *rest


def invert_observation(observation):
    return 1 - observation


def get_viewer_episode_length(agent, seed):
    runner = EpisodeRunner.from_agent(resolve_agent(agent), seed)
    while not runner.done:
        runner.step()
    return runner.env.get_state()["t"]


@pytest.fixture(scope="module")
def inverted_model():
    return make_model(make_sb3_env(LANDING_ID, 4, wrappers=[InvertObservation], landing_steps=3)).learn(32)


def test_vector_wrappers_apply_in_evaluation_and_viewer(inverted_model):
    model, options = inverted_model, {"env_id": LANDING_ID, "env_kwargs": {"landing_steps": 3}}
    expected = evaluate_lengths(make_policy_function(model, invert_observation), **options)
    unwrapped_lengths = evaluate_lengths(make_policy_function(model), **options)
    assert expected != unwrapped_lengths
    assert evaluate_lengths(model, **options) == expected
    assert evaluate_lengths(model, wrappers=[InvertObservation], **options) == expected
    seed = int(np.argmax(np.not_equal(expected, unwrapped_lengths)))
    assert get_viewer_episode_length(model, seed) == expected[seed]


def test_save_agent_rejects_vector_wrappers(inverted_model, tmp_path):
    with pytest.raises(ValueError, match="it uses vector wrappers"):
        save_agent(inverted_model, tmp_path / "agent")


@pytest.mark.filterwarnings("ignore:.*precision lowered")
@pytest.mark.parametrize(
    ("env_wrapper", "vec_wrapper"),
    [
        pytest.param(partial(RescaleObservation, min_obs=-3.0, max_obs=3.0), None, id="stateless"),
        pytest.param(NormalizeObservation, None, id="running statistics"),
        pytest.param(None, VecInvertObservation, id="VecEnvWrapper"),
    ],
)
def test_other_wrappers_apply_in_evaluation_and_prevent_saving(env_wrapper, vec_wrapper, tmp_path):
    def make_env(num_envs):
        env = make_vec_env(LANDING_ID, num_envs, wrapper_class=env_wrapper)
        return vec_wrapper(env) if vec_wrapper else env

    model, reference_env = make_model(make_env(2)).learn(128), make_env(1)
    if env_wrapper is NormalizeObservation:
        reference_env.envs[0].obs_rms, reference_env.envs[0].update_running_mean = model.env.envs[0].obs_rms, False
    expected = evaluate_lengths_with_sb3(model, reference_env)
    assert expected != evaluate_lengths(make_policy_function(model), env_id=LANDING_ID)
    assert evaluate_lengths(model) == expected
    with pytest.raises(ValueError, match=r"it uses (the|a VecEnv) wrapper"):
        save_agent(model, tmp_path / "agent", LANDING_ID)
    assert not (tmp_path / "agent").exists()


def test_worker_receives_its_training_observations(inverted_model):
    class ReferenceWorker:
        def __init__(self, model, preprocess):
            self.model, self.preprocess = model, preprocess

        def predict(self, observations, deterministic):
            return self.model.predict(self.preprocess(observations), deterministic=True)

    def record_rollout(worker):
        envs = gym.make_vec(MANAGER_ID, 3, worker=worker, worker_observation="landing", landing_steps=3)
        return [envs.reset(seed=0), *(envs.step([0, 5, 11]) for _ in range(8))]

    env = VecNormalize(make_sb3_env(LANDING_ID, 4, landing_steps=3))
    for model, preprocess in ((inverted_model, invert_observation), (make_model(env).learn(256), env.normalize_obs)):
        expected = record_rollout(ReferenceWorker(model, preprocess))
        assert_tree_equal(record_rollout(model), expected)
        with pytest.raises(AssertionError):
            assert_tree_equal(record_rollout(ReferenceWorker(model, np.asarray)), expected)
    with pytest.raises(ValueError, match="DelayObservation, which is not a function of the current observation"):
        record_rollout(make_model(make_sb3_env(LANDING_ID, 2, wrappers=[DelayObservation], landing_steps=3)))


def test_subproc_vec_env_is_readable_until_closed():
    """One test covers the whole life cycle, because the subprocess takes seconds to import PyTorch."""
    env_id = f"gym_asteroid_dodge:{MANAGER_ID}"
    env = make_vec_env(env_id, 1, 0, wrapper_class=NormalizeObservation, vec_env_cls=SubprocVecEnv)
    native_env = make_sb3_env(MANAGER_ID, 1, 0)
    env.reset()
    assert_tree_equal(env.env_method("observe"), list(native_env.reset()))
    observations, _, dones, _ = native_env.step([4])
    assert_tree_equal(env.step([4])[2], dones)
    assert_tree_equal(env.env_method("observe"), list(observations))
    assert_tree_equal(env.env_method("action_masks"), native_env.env_method("action_masks"))

    model = make_model(env).learn(64)
    (statistics,) = env.get_attr("obs_rms")

    def normalize_observation(observation):
        return np.float32((observation - statistics.mean) / np.sqrt(statistics.var + 1e-8))

    expected = evaluate_lengths(make_policy_function(model, normalize_observation), env_id=MANAGER_ID)
    assert expected != evaluate_lengths(make_policy_function(model), env_id=MANAGER_ID)
    assert evaluate_lengths(model) == expected

    env.close()
    with pytest.raises(ValueError, match="environment is closed"):
        evaluate(model, env_id=MANAGER_ID)


def test_env_kwargs_override_those_of_env_id():
    model = make_model(make_sb3_env("AsteroidDodgeWide-v0", 2, paddle_width=9))
    assert evaluate(model, 1).settings == {"paddle_width": 9}


def test_evaluate_rejects_env_subclass_that_overrides_step():
    class MirroredEnv(DodgeEnv):
        def step(self, action):
            return super().step(2 - action)

    with pytest.raises(ValueError, match="MirroredEnv overrides step"):
        evaluate(make_model(make_vec_env(MirroredEnv, 1)))


def test_evaluate_accepts_int_enum_action():
    action = IntEnum("Action", {"STAY": 1}).STAY
    assert str(evaluate(lambda _: action, episodes=3)) == str(evaluate(lambda _: 1, episodes=3))


@pytest.mark.parametrize("name", PAPER_AGENTS)
def test_sb3_evaluate_policy_accepts_bundled_agent(name):
    _, lengths = evaluate_policy(load_agent(name), make_vec_env(DODGE_ID, 3, seed=0), 3, return_episode_rewards=True)
    assert sorted(lengths) == sorted(evaluate(name, 3).episodes["length"])
