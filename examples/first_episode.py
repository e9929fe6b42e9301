"""Run one episode with random actions, and print its last frame."""

import gymnasium as gym

env = gym.make("gym_asteroid_dodge:AsteroidDodge-v0", render_mode="ansi")
observation, info = env.reset(seed=0)
episode_return, done = 0.0, False
while not done:
    observation, reward, terminated, truncated, info = env.step(env.action_space.sample())
    episode_return, done = episode_return + float(reward), terminated or truncated
print(env.render(), f"return {episode_return:.2f}")
