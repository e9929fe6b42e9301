"""Models that were trained with `VecNormalize`, and the statistics that are saved with them."""

import pickle
import threading

import numpy as np
import pytest

from gym_asteroid_dodge import evaluate
from gym_asteroid_dodge.publishing import export
from gym_asteroid_dodge.sb3.normalization import has_user_attributes, serialize_statistics
from tests.helpers import assert_tree_equal

pytest.importorskip("sb3_contrib")

from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from gym_asteroid_dodge.training import load_model, make_sb3_env, save_agent
from tests.sb3.helpers import DODGE_ID, LANDING_ID, evaluate_lengths, evaluate_lengths_with_sb3, make_model

SECRET = "secret-key-1234"
STATISTICS_PATH = f"{LANDING_ID}/vecnormalize.pkl"


class CustomNormalize(VecNormalize):
    pass


@pytest.mark.parametrize("stack_first", [False, True])
def test_normalization_and_frame_stack_are_evaluated_and_saved(stack_first, tmp_path):
    def make_env(num_envs):
        env = make_sb3_env(LANDING_ID, num_envs, landing_steps=3)
        return VecNormalize(VecFrameStack(env, 2)) if stack_first else VecFrameStack(VecNormalize(env), 2)

    model, reference_env = make_model(make_env(4)).learn(256), make_env(1)
    reference_normalize = reference_env if stack_first else reference_env.venv
    reference_normalize.training = False
    lengths_without_statistics = evaluate_lengths_with_sb3(model, reference_env)
    reference_normalize.obs_rms = model.get_vec_normalize_env().obs_rms
    expected = evaluate_lengths_with_sb3(model, reference_env)
    assert expected != lengths_without_statistics
    save_agent(model, tmp_path / "agent")
    for agent in (model, tmp_path / "agent", load_model(tmp_path / "agent")):
        assert evaluate_lengths(agent) == expected
    model.save(tmp_path / "model.zip")
    with pytest.raises(ValueError, match="statistics are missing"):
        save_agent(PPO.load(tmp_path / "model.zip"), tmp_path / "without_statistics", LANDING_ID)


@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_evaluate_rejects_normalized_model_without_statistics(algorithm, tmp_path):
    raw_env = make_sb3_env(LANDING_ID, 2, seed=0)
    normalized_env = VecNormalize(raw_env)
    kwargs = {"n_steps": 32, "n_epochs": 1} if algorithm is PPO else {"buffer_size": 100}
    for name, env in (("raw", raw_env), ("normalized", normalized_env)):
        model = algorithm("MlpPolicy", env, seed=0, **kwargs).learn(64)
        if algorithm is DQN:  # its zip records normalization only after `save_agent` has marked the model
            save_agent(model, tmp_path / name)
        model.save(tmp_path / f"{name}.zip")
    assert evaluate_lengths(algorithm.load(tmp_path / "raw.zip", env=raw_env))
    assert evaluate_lengths(algorithm.load(tmp_path / "normalized.zip", env=normalized_env)) == evaluate_lengths(model)
    with pytest.raises(ValueError, match="statistics are missing"):
        evaluate(algorithm.load(tmp_path / "normalized.zip", env=raw_env))


def test_reward_normalization_requires_no_statistics(tmp_path):
    env = make_sb3_env(LANDING_ID, 2, seed=0)
    model = make_model(VecNormalize(env, norm_obs=False)).learn(16)
    save_agent(model, tmp_path / "agent")
    assert evaluate_lengths(PPO.load(tmp_path / f"agent/{LANDING_ID}.zip", env=env)) == evaluate_lengths(model)


@pytest.mark.parametrize("frame_count", [2, 5])
def test_frame_stack_of_signed_observations_is_not_detected_as_normalized(frame_count):
    env = VecFrameStack(make_sb3_env(DODGE_ID, 8, seed=0), frame_count)
    model = DQN("MlpPolicy", env, buffer_size=99, learning_starts=999).learn(200)
    assert any(observation not in env.observation_space for observation in env.stacked_obs.stacked_obs)
    assert evaluate(model, 2).summary["episodes"] == 2


def test_save_agent_omits_user_attributes_from_statistics(tmp_path):
    env = VecNormalize(make_sb3_env(LANDING_ID, 2), clip_obs=3.0, gamma=0.5)
    model = make_model(env).learn(16)
    env.token, env.lock, env.metadata = SECRET, threading.Lock(), env.metadata | {"token": SECRET}
    env.reset_infos[0]["token"] = SECRET
    save_agent(model, tmp_path / "agent")
    assert env.token == SECRET
    assert SECRET.encode() not in (tmp_path / "agent" / STATISTICS_PATH).read_bytes()

    loaded_env = VecNormalize.load(tmp_path / "agent" / STATISTICS_PATH, make_sb3_env(LANDING_ID, 3))
    assert type(loaded_env) is VecNormalize and not hasattr(loaded_env, "token")
    assert (loaded_env.clip_obs, loaded_env.gamma) == (3.0, 0.5)
    assert_tree_equal(vars(loaded_env.obs_rms), vars(env.obs_rms))
    assert_tree_equal(vars(loaded_env.ret_rms), vars(env.ret_rms))
    make_model(loaded_env).learn(24)
    loaded_env.save(tmp_path / "resaved.pkl")
    export(tmp_path / "agent", tmp_path / "exported")
    assert (tmp_path / "exported" / STATISTICS_PATH).is_file()


def test_export_omits_legacy_statistics_with_user_attributes(tmp_path):
    env = VecNormalize(make_sb3_env(LANDING_ID, 2))
    save_agent(make_model(env), tmp_path / "agent")
    env.token = SECRET
    env.save(tmp_path / "agent" / STATISTICS_PATH)
    with pytest.warns(UserWarning, match="is omitted"):
        export(tmp_path / "agent", tmp_path / "exported")
    assert not (tmp_path / "exported" / STATISTICS_PATH).exists()


@pytest.mark.parametrize(
    ("env_id", "kwargs"),
    [(LANDING_ID, {"norm_obs": False}), ("AsteroidDodgeGoal-v0", {"norm_obs_keys": ["observation"]})],
)
def test_serialized_statistics_reproduce_normalization(env_id, kwargs):
    env = VecNormalize(make_sb3_env(env_id, 2, seed=0), **kwargs)
    env.reset()
    env.step(np.array([0, 2]))
    assert not has_user_attributes(pickle.dumps(env))
    env.token = SECRET
    assert has_user_attributes(pickle.dumps(env))
    pickled = serialize_statistics(env)
    assert not has_user_attributes(pickled)
    loaded_env = pickle.loads(pickled)
    loaded_env.set_venv(make_sb3_env(env_id, 2))
    assert_tree_equal(loaded_env.normalize_obs(env.old_obs), env.normalize_obs(env.old_obs))


def test_subclass_keeps_attributes_and_reports_unpicklable_one():
    env = CustomNormalize(make_sb3_env(LANDING_ID))
    env.scale = 2
    assert pickle.loads(serialize_statistics(env)).scale == 2
    env.lock = threading.Lock()
    with pytest.raises(TypeError, match=r"wrapper CustomNormalize must be picklable.*'lock'"):
        serialize_statistics(env)
