"""The `DeepSet` features extractor, in PyTorch and as a stored agent."""

import gymnasium as gym
import numpy as np
import pytest

from gym_asteroid_dodge import hyperparams, load_agent

pytest.importorskip("stable_baselines3")

import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from gym_asteroid_dodge.algorithms.zoo_settings import parse_python_literal
from gym_asteroid_dodge.training import DeepSet, make_sb3_env, save_agent

ENV_ID = "AsteroidDodge-v0"
EXTRACTOR_KWARGS = parse_python_literal(hyperparams.load_config("ppo")[ENV_ID]["policy_kwargs"])[
    "features_extractor_kwargs"
]
POLICY_KWARGS = {"features_extractor_class": DeepSet, "features_extractor_kwargs": EXTRACTOR_KWARGS}


@pytest.fixture(scope="module")
def observations():
    """Observations with every rock count from 0 to 16."""
    envs = gym.make_vec(ENV_ID, 4, spawn_interval=1, max_rocks=16)
    return np.concatenate([envs.reset(seed=0)[0], *(envs.step([0, 1, 1, 2])[0] for _ in range(40))])


def test_deep_set_max_pools_occupied_slots_in_any_order(observations):
    extractor = DeepSet(gym.make(ENV_ID).observation_space, **EXTRACTOR_KWARGS)
    centers, scales = np.float32(EXTRACTOR_KWARGS["centres"]), np.float32(EXTRACTOR_KWARGS["scales"])
    slots = observations[:, 1:].reshape(-1, 16, 4)
    shuffled = np.hstack([observations[:, :1], slots[:, np.random.default_rng(0).permutation(16)].reshape(-1, 64)])
    with torch.no_grad():
        features = extractor(torch.tensor(shuffled)).numpy()
        for paddle_x, rocks, actual in zip(observations[:, 0], slots, features, strict=True):
            inputs = np.insert(rocks[rocks[:, 3] != 0], 0, paddle_x, axis=1)
            outputs = extractor.each(torch.tensor((inputs - centers) * scales)).numpy()
            expected = [(paddle_x - centers[0]) * scales[0], *outputs.max(axis=0, initial=0)]
            np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(("algorithm", "is_normalized"), [(PPO, False), (PPO, True), (DQN, False)])
def test_saved_agent_selects_same_actions_as_model(algorithm, is_normalized, observations, tmp_path):
    env = VecNormalize(make_sb3_env(ENV_ID, 4)) if is_normalized else make_sb3_env(ENV_ID, 4)
    kwargs = {"buffer_size": 9} if algorithm is DQN else {}
    model = algorithm("MlpPolicy", env, policy_kwargs=POLICY_KWARGS, seed=0, **kwargs)
    env.reset()
    for _ in range(30):
        env.step(np.ones(4, int))
    for parameter in model.policy.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    save_agent(model, tmp_path / "agent")
    agent = load_agent(tmp_path / "agent")
    expected, _ = model.predict(env.normalize_obs(observations) if is_normalized else observations, deterministic=True)
    assert len(set(expected)) > 1
    assert (agent.predict(observations)[0] == expected).all()
    with pytest.raises(ValueError, match="NaN"):
        agent.predict(np.where(np.arange(65) == 9, np.nan, observations[0]))


def test_deep_set_with_frame_stack_trains_but_cannot_be_saved(tmp_path):
    env = VecFrameStack(make_sb3_env(ENV_ID, 4), 5)
    model = PPO("MlpPolicy", env, n_steps=16, n_epochs=1, policy_kwargs=POLICY_KWARGS)
    assert model.learn(64).policy.features_dim == 5 * 33
    with pytest.raises(ValueError, match="frame stack"):
        save_agent(model, tmp_path / "agent")


def test_deep_set_rejects_mismatched_observation_size():
    with pytest.raises(ValueError, match=r"multiple of 65 values per observation, got shape \(73,\)"):
        PPO("MlpPolicy", make_sb3_env("AsteroidDodgeLanding-v0", 1), policy_kwargs=POLICY_KWARGS)
