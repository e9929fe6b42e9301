"""Models and wrappers for the SB3 tests. Import this module after `pytest.importorskip("sb3_contrib")`."""

import numpy as np
import torch
from gymnasium.vector import VectorObservationWrapper, VectorWrapper
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

from gym_asteroid_dodge import evaluate

DODGE_ID, LANDING_ID, MANAGER_ID = "AsteroidDodge-v0", "AsteroidDodgeLanding-v0", "AsteroidDodgeCompactManager-v0"
EPISODE_COUNT = 6


class InvertObservation(VectorObservationWrapper):
    def observations(self, observations):
        return 1 - observations


class DelayObservation(VectorWrapper):
    """Returns the previous step's observations, from a buffer with one row per sub-environment."""

    def __init__(self, env):
        super().__init__(env)
        self.previous = np.zeros(env.observation_space.shape, np.float32)

    def step(self, actions):
        observations, *rest = self.env.step(actions)
        delayed, self.previous[:] = self.previous.copy(), observations
        return delayed, *rest


def make_model(env, policy="MlpPolicy", **policy_kwargs):
    """Return an untrained PPO model whose weights are large enough for its actions to depend on its observations."""
    model = PPO(
        policy, env, n_steps=8, batch_size=8, n_epochs=1, seed=1, policy_kwargs={"ortho_init": False} | policy_kwargs
    )
    if len(model.observation_space.shape) == 1:  # with images, these weights would saturate the activations
        for parameter in model.policy.mlp_extractor.parameters():
            torch.nn.init.normal_(parameter, std=1.0)
    return model


def make_policy_function(model, preprocess=lambda observation: observation):
    """Return a function agent that bypasses the wrappers of `model` and applies `preprocess` instead."""
    return lambda observation: model.predict(preprocess(observation), deterministic=True)[0]


def evaluate_lengths(agent, **options):
    return evaluate(agent, EPISODE_COUNT, **options).episodes["length"].tolist()


def evaluate_lengths_with_sb3(model, env, episode_count=EPISODE_COUNT):
    """Return the lengths of the first test episodes according to SB3. `env` must have one sub-environment."""
    lengths = []
    for seed in range(episode_count):
        env.seed(seed)
        lengths += evaluate_policy(model, env, 1, return_episode_rewards=True)[1]
    return lengths
