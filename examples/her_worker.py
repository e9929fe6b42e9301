"""Train a goal-conditioned worker with HER, store it, and run it under a random manager. Needs the `train` extra."""

import tempfile

import gymnasium as gym
import numpy as np
from stable_baselines3 import DQN, HerReplayBuffer

from gym_asteroid_dodge.training import make_sb3_env, save_agent

env = make_sb3_env("AsteroidDodgeGoal-v0", num_envs=16, max_episode_steps=30)  # one goal per episode
hyperparams = {"learning_rate": 3e-3, "gamma": 0.8, "batch_size": 128, "train_freq": 1, "exploration_fraction": 0.8}
hyperparams |= {"buffer_size": 20_000, "learning_starts": 600, "target_update_interval": 320}
model = DQN("MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, seed=1_000_001, **hyperparams)
model.learn(12_000)

with tempfile.TemporaryDirectory() as directory:
    save_agent(model, directory)  # the stored worker runs without PyTorch
    envs = gym.make_vec("AsteroidDodgeCompactManager-v0", 64, worker=directory, worker_observation="goal")

envs.reset(seed=0)
envs.action_space.seed(0)
in_region = []
for _ in range(20):
    observations, *_, info = envs.step(envs.action_space.sample())
    lanes = np.rint(observations[:, 36] * 11)  # the paddle's lane
    in_region.extend((abs(lanes - info["executed_action"]) <= 1)[info["steps"] > 0])  # an autoreset has 0 steps
print(f"{np.mean(in_region):.0%} of options ended in the target region")
