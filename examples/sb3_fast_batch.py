"""Train Stable-Baselines3's PPO on 256 native sub-environments. Needs the `train` extra."""

from stable_baselines3 import PPO

from gym_asteroid_dodge import evaluate
from gym_asteroid_dodge.training import make_sb3_env

ENV_ID = "AsteroidDodgeLanding-v0"

env = make_sb3_env(ENV_ID, num_envs=256)
# SB3 gives sub-environment i the seed `seed + i`. Seeds below a million are reserved for tests.
model = PPO("MlpPolicy", env, learning_rate=3e-3, n_steps=16, batch_size=1024, n_epochs=3, gamma=0.9, seed=1_000_000)
model.learn(150_000)
print(f"survived {evaluate(model, env_id=ENV_ID).summary['length']:.0f} steps on average")
