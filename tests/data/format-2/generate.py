"""Wrote the files beside it, with commit ae97a64 installed: python generate.py

They are the record of format 2 of agents, and are never generated again.
"""

import json
from pathlib import Path

from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from gym_asteroid_dodge import evaluate
from gym_asteroid_dodge.training import make_sb3_env, save_agent

env = VecFrameStack(VecNormalize(make_sb3_env("AsteroidDodgeLanding-v0", 8, landing_steps=2)), 2)
model = PPO("MlpPolicy", env, 0.01, 32, gamma=0.9, policy_kwargs={"net_arch": [8]}, seed=1_000_000)
save_agent(model.learn(8_000), "agent")
Path("expected.json").write_text(json.dumps({"lengths": evaluate("agent", 4).episodes["length"].tolist()}) + "\n")
