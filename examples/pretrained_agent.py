"""Run the paper's best agent in a loop of your own. Pass render_mode="human" to gym.make to see it."""

import gymnasium as gym

from gym_asteroid_dodge import load_agent

agent = load_agent("hrl-compact")
env = gym.make(agent.env_id)
observation, _ = env.reset(seed=0)
state, steps, done = None, 0, False
while not done:
    action, state = agent.predict(observation, state)  # the state carries the manager's subgoal
    observation, _, terminated, truncated, _ = env.step(action)
    steps, done = steps + 1, terminated or truncated
print(f"survived {steps} steps")
