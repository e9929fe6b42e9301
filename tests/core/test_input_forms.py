"""The public API accepts NumPy integers for integers, and ids with a `module:` prefix."""

import json

import gymnasium as gym
import numpy as np
import pytest

from gym_asteroid_dodge import evaluate, load_agent
from gym_asteroid_dodge.publishing import export
from gym_asteroid_dodge.training import train
from gym_asteroid_dodge.viewing import record
from gym_asteroid_dodge.wrappers import Manager
from tests.helpers import assert_tree_equal, requires_train_extra

ENV_ID = "AsteroidDodgeLanding-v0"
PREFIXED_ENV_ID = f"gym_asteroid_dodge:{ENV_ID}"


def choose_stay(observation):
    return np.int32(1)


def test_evaluate_and_record_accept_numpy_values(tmp_path):
    settings = {"max_episode_steps": np.int32(30), "landing_steps": np.uint8(3), "speeds": np.array([2, 3])}
    result = evaluate(choose_stay, np.int64(3), np.array(2), PREFIXED_ENV_ID, settings)
    expected = evaluate(choose_stay, 3, 2, ENV_ID, {"max_episode_steps": 30, "landing_steps": 3, "speeds": [2, 3]})
    assert_tree_equal(result.episodes, expected.episodes)
    assert (result.env_id, json.dumps(result.settings)) == (ENV_ID, json.dumps(expected.settings))
    record([choose_stay], tmp_path / "numpy.mp4", np.int64(2), np.int8(3), env_id=PREFIXED_ENV_ID, env_kwargs=settings)
    record([choose_stay], tmp_path / "python.mp4", 2, 3, env_id=ENV_ID, env_kwargs=expected.settings)
    assert (tmp_path / "numpy.mp4").read_bytes() == (tmp_path / "python.mp4").read_bytes()


def test_load_agent_and_make_vec_accept_numpy_values():
    agent = load_agent("planner", look_ahead=np.int8(2), max_episode_steps=np.int64(9), seed=np.uint32(1))
    assert gym.make(agent.env_id, **agent.env_kwargs).spec.max_episode_steps == 9
    assert json.dumps(evaluate(agent, 1).settings) == '{"max_episode_steps": 9, "look_ahead": 2}'
    envs = gym.make_vec("PaddleBreakout-v0", np.int64(2))
    assert_tree_equal(envs.reset(seed=np.array(3)), envs.reset(seed=3))


@pytest.mark.parametrize("dtype", [np.int32, np.uint8])
def test_manager_and_worker_accept_narrow_action_dtypes(dtype):
    """NumPy's default integer has 32 bits on some platforms."""

    class Worker:
        def predict(self, observations, deterministic):
            return np.zeros(len(observations), dtype)

    for env in (
        gym.make("AsteroidDodgeReachManager-v0", worker=Worker()),
        Manager(gym.make("AsteroidDodge-v0"), Worker()),
    ):
        env.reset(seed=0)
        assert env.step(dtype(3))[4]["executed_action"] == 3
        assert env.unwrapped.get_state()["paddle"] == 0


def test_train_accepts_numpy_values(tmp_path):
    overrides = {"settings": {"max_rocks": np.int64(9)}, "hyperparams": {"episodes": np.int64(1)}}
    first = train("breakout-sarsa", tmp_path, np.int64(1), steps=np.int32(500), env_id=PREFIXED_ENV_ID, **overrides)
    overrides = {"settings": {"max_rocks": 9}, "hyperparams": {"episodes": 1}}
    assert train("breakout-sarsa", tmp_path, 1, steps=500, env_id=ENV_ID, **overrides).manifest == first.manifest


@requires_train_extra
def test_sb3_functions_accept_numpy_values(tmp_path):
    from stable_baselines3 import PPO

    from gym_asteroid_dodge.training import make_sb3_env, save_agent

    env = make_sb3_env(PREFIXED_ENV_ID, np.int64(2), np.uint8(255), landing_steps=np.int64(2))
    model = PPO("MlpPolicy", env, n_steps=8, batch_size=16).learn(16)
    save_agent(model, tmp_path / "agent", PREFIXED_ENV_ID, paddle_width=np.int64(5))
    model.save(tmp_path / "model.zip")
    export(
        tmp_path / "model.zip",
        tmp_path / "exported",
        PREFIXED_ENV_ID,
        landing_steps=np.int8(2),
        paddle_width=np.int8(5),
    )
    assert (
        load_agent(tmp_path / "agent").env_kwargs == load_agent(tmp_path / "exported").env_kwargs == {"paddle_width": 5}
    )


def test_evaluate_does_not_import_prefix():
    with pytest.raises(ValueError, match="unknown environment"):
        evaluate("stay", env_id="this:AsteroidDodge-v0")
