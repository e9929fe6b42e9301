"""Train on a custom observation and reward, written as NumPy vector wrappers. Needs the `train` extra."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.wrappers.vector import TransformObservation

ENV_ID = "AsteroidDodge-v0"
ROCKS = 3
SPACE = gym.spaces.Box(-2, 2, (1 + 2 * ROCKS,))


def compute_landing_features(flat: np.ndarray) -> np.ndarray:
    """Return the paddle position and the next rocks' landing times and offsets, for one Flat observation or a batch."""
    col, row, drift, speed = (flat[..., first::4] for first in (1, 2, 3, 4))
    steps = np.where(speed > 0, np.ceil((1 - row) * 31 / np.maximum(2 * speed, 1) - 1e-3), 32)
    offset = np.where(speed > 0, 31 * col + steps * drift / 4 - (29 * flat[..., :1] + 1), 32)  # bounces are ignored
    soonest = steps.argsort(axis=-1)[..., :ROCKS]
    features = [np.take_along_axis(values, soonest, axis=-1) / 4 for values in (steps, offset)]
    return np.concatenate([flat[..., :1], *features], axis=-1).clip(-2, 2).astype(np.float32)


def compute_reward(terminated: Any, actions: Any) -> Any:
    """Return -1 for a collision, with a small penalty for moving."""
    return -1.0 * terminated - 0.002 * (actions != 1)


def wrap_observation(envs: VectorEnv) -> VectorEnv:
    return TransformObservation(envs, compute_landing_features, single_observation_space=SPACE)


class CustomReward(VectorWrapper):
    def step(self, actions: Any) -> Any:
        observations, _, terminated, truncated, info = self.env.step(actions)
        return observations, compute_reward(terminated, actions), terminated, truncated, info


if __name__ == "__main__":
    from stable_baselines3 import PPO

    from gym_asteroid_dodge import evaluate
    from gym_asteroid_dodge.training import make_sb3_env

    env = make_sb3_env(ENV_ID, num_envs=256, wrappers=[wrap_observation, CustomReward])
    # SB3 gives sub-environment i the seed `seed + i`. Seeds below a million are reserved for tests.
    model = PPO("MlpPolicy", env, 3e-3, n_steps=16, batch_size=1024, n_epochs=3, gamma=0.9, seed=1_000_000)
    model.learn(300_000)
    summary = evaluate(model, env_id=ENV_ID, wrappers=[wrap_observation]).summary
    print(f"survived {summary['length']:.0f} steps on average")
