"""Evaluating a live SB3 model whose training wrappers change a setting on reset."""

import gymnasium as gym
import pytest
from gymnasium.vector import VectorWrapper

from gym_asteroid_dodge import evaluate
from tests.helpers import assert_tree_equal

pytest.importorskip("sb3_contrib")

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnvWrapper

from gym_asteroid_dodge.training import make_sb3_env

ENV_ID = "AsteroidDodge-v0"


class SetOnReset(gym.Wrapper):
    def __init__(self, env, get_value=lambda seed: 2):
        super().__init__(env)
        self.get_value = get_value

    def reset(self, *, seed=None, options=None):
        self.env.set_wrapper_attr("spawn_interval", self.get_value(seed))
        return self.env.reset(seed=seed, options=options)


class VectorSetOnReset(VectorWrapper):
    def reset(self, *, seed=None, options=None):
        self.unwrapped.call("set_wrapper_attr", "spawn_interval", 2)
        return self.env.reset(seed=seed, options=options)


class VecSetOnReset(VecEnvWrapper):
    def reset(self):
        self.venv.env_method("set_wrapper_attr", "spawn_interval", 2)
        return self.venv.reset()

    def step_wait(self):
        return self.venv.step_wait()


ENV_FACTORIES = {
    "Wrapper": lambda: make_vec_env(ENV_ID, 2, wrapper_class=SetOnReset),
    "VectorWrapper": lambda: make_sb3_env(ENV_ID, 2, wrappers=[VectorSetOnReset]),
    "VecEnvWrapper": lambda: VecSetOnReset(make_vec_env(ENV_ID, 2)),
}


def make_model(env):
    return PPO("MlpPolicy", env, policy_kwargs={"net_arch": []}, seed=0)


@pytest.fixture(scope="module")
def expected_metrics():
    return evaluate(make_model(make_sb3_env(ENV_ID, spawn_interval=2)), 3).episodes


@pytest.mark.parametrize("wrapper_type", ENV_FACTORIES)
@pytest.mark.parametrize("was_reset", [False, True])
def test_evaluate_reports_or_rejects_setting_changed_by_model_wrapper(wrapper_type, was_reset, expected_metrics):
    model = make_model(ENV_FACTORIES[wrapper_type]())
    if was_reset:
        model.get_env().reset()
    for kwargs in ({}, {"env_id": ENV_ID}, {"env_kwargs": {"spawn_interval": 2}}):
        result = evaluate(model, 3, **kwargs)
        assert result.settings == {"spawn_interval": 2}
        assert_tree_equal(result.episodes, expected_metrics)
    with pytest.raises(ValueError, match="spawn_interval=9, but a wrapper changed it to 2"):
        evaluate(model, 3, env_kwargs={"spawn_interval": 9})


def test_evaluate_reports_setting_that_model_wrapper_varies():
    model = make_model(SetOnReset(gym.make(ENV_ID), lambda seed: 3 if seed == 2 else 2))
    assert evaluate(model, 2).settings == {"spawn_interval": 2}
    assert evaluate(model, 3).settings == {"spawn_interval": "varies"}


def test_evaluate_ignores_settings_of_surplus_sub_environments():
    class SetPerEnv(VectorWrapper):
        def reset(self, *, seed=None, options=None):
            self.unwrapped.set_attr("spawn_interval", [2, 3])
            return self.env.reset(seed=seed, options=options)

    model = make_model(make_sb3_env(ENV_ID, 2, wrappers=[SetPerEnv]))
    assert evaluate(model, 1).settings == {"spawn_interval": 2}
    assert evaluate(model, 2).settings == {"spawn_interval": "varies"}
