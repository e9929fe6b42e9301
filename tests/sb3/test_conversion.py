"""`save_agent`, which converts an SB3 model to a stored agent."""

from functools import partial

import numpy as np
import pytest
from gymnasium.wrappers import vector

from gym_asteroid_dodge import evaluate, load_agent
from gym_asteroid_dodge.dodge.envs import DodgeEnv
from gym_asteroid_dodge.storage.runs import Run
from gym_asteroid_dodge.storage.sources import get_bundled_agents, resolve_agent_directory
from gym_asteroid_dodge.wrappers import LandingObservation
from tests.helpers import assert_tree_equal

pytest.importorskip("sb3_contrib")

from sb3_contrib import TRPO, MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize, VecTransposeImage

from gym_asteroid_dodge.training import Practice, SmallCNN, load_model, make_sb3_env, save_agent
from tests.sb3.helpers import DODGE_ID, LANDING_ID, MANAGER_ID, evaluate_lengths, evaluate_lengths_with_sb3, make_model

SB3_AGENTS = [name for name, entry in get_bundled_agents().items() if entry.get("run", "").startswith(("dqn", "ppo"))]


class InvertingPolicy(ActorCriticPolicy):
    def get_distribution(self, observations):
        return super().get_distribution(1 - observations)


class TanhNormalize(VecNormalize):
    def normalize_obs(self, observations):
        return np.tanh(super().normalize_obs(observations))


@pytest.mark.parametrize("name", SB3_AGENTS)
def test_bundled_policy_matches_its_sb3_checkpoint(name):
    for run in Run.open(resolve_agent_directory(name)).components:
        model, policy = load_model(run.directory, num_envs=1), run.load_policy()
        assert getattr(model, "exploration_rate", 0) == 0
        env = make_sb3_env(run.manifest.job.env_id, 16, seed=0, **run.manifest.job.env_kwargs)
        observations = env.reset()
        for _ in range(60):
            actions = policy.act(observations)
            assert (model.predict(observations, deterministic=True)[0] == actions).all()
            observations = env.step(actions)[0]


@pytest.mark.parametrize(
    ("algorithm", "policy", "env_id"),
    [
        (PPO, "MlpPolicy", "PaddleBreakout-v0"),
        (TRPO, "MlpPolicy", DODGE_ID),
        (PPO, "CnnPolicy", "AsteroidDodgePixels-v0"),
        (MaskablePPO, "MlpPolicy", MANAGER_ID),
    ],
)
def test_saved_agent_matches_trained_model(algorithm, policy, env_id, tmp_path):
    kwargs = {} if algorithm is TRPO else {"n_epochs": 1}
    model = algorithm(policy, make_sb3_env(env_id, 4), n_steps=4, batch_size=16, seed=0, **kwargs).learn(16)
    save_agent(model, tmp_path / "agent", env_id)
    assert evaluate_lengths(tmp_path / "agent") == evaluate_lengths(model, env_id=env_id)


@pytest.mark.parametrize(
    ("env_id", "policy", "wrap_env"),
    [
        (LANDING_ID, "MlpPolicy", lambda env: VecFrameStack(env, 2, "first")),
        (LANDING_ID, "MlpPolicy", lambda env: VecNormalize(VecFrameStack(env, 2))),
        ("AsteroidDodgePixels-v0", "CnnPolicy", lambda env: VecFrameStack(env, 2, "first")),
        ("PaddleBreakoutPixels-v0", "CnnPolicy", lambda env: VecFrameStack(VecTransposeImage(env), 2, "first")),
        ("PaddleBreakoutPixels-v0", "CnnPolicy", lambda env: VecFrameStack(VecTransposeImage(env), 2, "last")),
        ("PaddleBreakoutPixels-v0", "MlpPolicy", lambda env: VecTransposeImage(env, skip=True)),
        ("PaddleBreakoutPixels-v0", "MlpPolicy", lambda env: VecFrameStack(VecTransposeImage(env, skip=True), 2)),
    ],
)
def test_frame_stack_and_transposition_round_trip(env_id, policy, wrap_env, tmp_path):
    policy_kwargs = {"features_extractor_class": SmallCNN} if policy == "CnnPolicy" else {"net_arch": [8]}
    model = make_model(wrap_env(make_sb3_env(env_id)), policy, **policy_kwargs)
    save_agent(model, tmp_path / "agent")  # verifies the action scores of the converted network
    expected = evaluate_lengths(model)
    if not model.get_vec_normalize_env():
        assert evaluate_lengths_with_sb3(model, model.get_env(), 1) == expected[:1]
    assert evaluate_lengths(tmp_path / "agent") == expected
    assert evaluate_lengths(tmp_path / f"agent/{env_id}.zip") == expected
    assert evaluate_lengths(load_model(tmp_path / "agent")) == expected


def test_save_agent_accepts_reward_wrappers(tmp_path):
    wrappers = [partial(vector.TransformReward, func=np.sign), vector.NormalizeReward, vector.RecordEpisodeStatistics]
    model = make_model(make_sb3_env(LANDING_ID, 2, wrappers=wrappers))
    save_agent(model, tmp_path / "agent")
    assert evaluate_lengths(tmp_path / "agent") == evaluate_lengths(model)


def test_save_agent_rejects_subclass_with_different_outputs(tmp_path):
    env = make_sb3_env(LANDING_ID, 2)
    for model in (make_model(env, InvertingPolicy), make_model(TanhNormalize(env))):
        with pytest.raises(ValueError, match="differ from those of the converted network"):
            save_agent(model, tmp_path / "agent")


@pytest.mark.parametrize("make_env", [make_sb3_env, make_vec_env])
def test_save_agent_stores_current_settings(make_env, tmp_path):
    env = make_env(MANAGER_ID, 2)
    model = make_model(env)
    env.get_attr("spec")  # wrappers cache it on first access
    env.env_method("set_wrapper_attr", "paddle_width", 7)
    env.env_method("set_wrapper_attr", "interval", 4)
    save_agent(model, tmp_path / "agent")
    agent = load_agent(tmp_path / "agent")
    assert (agent.env_id, agent.params) == ("AsteroidDodgeWide-v0", {"interval": 4})
    assert evaluate_lengths(agent) == evaluate_lengths(model)
    env.env_method("set_wrapper_attr", "max_rocks", 5, indices=[1])
    with pytest.raises(ValueError, match="max_rocks differs between"):
        save_agent(model, tmp_path / "ambiguous")
    save_agent(model, tmp_path / "explicit", max_rocks=9)
    assert load_agent(tmp_path / "explicit").env_kwargs == {"max_rocks": 9}


def test_save_agent_keeps_settings_of_loaded_model(tmp_path):
    save_agent(load_model("breakout-tuned", num_envs=2), tmp_path / "agent", "PaddleBreakoutFeatures-v0")
    assert_tree_equal(evaluate(tmp_path / "agent", 2).episodes, evaluate("breakout-tuned", 2).episodes)


def test_training_only_settings_are_not_evaluated_or_saved(tmp_path):
    model = make_model(make_sb3_env(LANDING_ID, 2))
    for spawn_interval in (1, 2):
        model.learn(16, callback=Practice(spawn_interval=spawn_interval, speeds=[1, 3]))
    save_agent(model, tmp_path / "agent")
    assert model.env.get_attr("spawn_interval") == [2, 2]
    assert evaluate(model, 1).settings == load_agent(tmp_path / "agent").env_kwargs == {}


def test_live_model_and_saved_agent_use_same_settings(tmp_path):
    env_id, settings = "AsteroidDodgeRouteLanding-v0", {"stops": 2, "route_seed": 3}
    model = make_model(make_sb3_env(env_id, 2, action_repeat=4, reward="stops", spawn_interval=10_000, **settings))
    save_agent(model, tmp_path / "agent")
    evaluation = evaluate(model, 3)
    assert_tree_equal(evaluation.episodes, evaluate(tmp_path / "agent", 3).episodes)
    assert evaluation.episodes["length"].tolist() == [2_000] * 3
    assert settings.items() <= evaluation.settings.items()
    explicit_id_settings = evaluate(model, 1, env_id=env_id).settings
    assert settings.items() <= explicit_id_settings.items()
    assert "spawn_interval" not in explicit_id_settings


def test_save_agent_infers_id_of_env_without_spec(tmp_path):
    model = make_model(LandingObservation(DodgeEnv(paddle_width=5), 3)).learn(8)
    save_agent(model, tmp_path / "agent")
    assert load_agent(tmp_path / "agent").env_kwargs == {"paddle_width": 5}
    assert evaluate_lengths(tmp_path / "agent") == evaluate_lengths(model)
