"""Store an agent's episodes as a Minari dataset. Needs `pip install "minari[hdf5]"`.

Usage: python minari_dataset.py [AGENT [MAX_EPISODE_STEPS]]. The defaults are `planner` and 2000. The agents `pixels`
and `breakout-pixels` record images.
"""

import sys

import gymnasium as gym
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer

from gym_asteroid_dodge import load_agent

agent_name = sys.argv[1] if len(sys.argv) > 1 else "planner"
max_episode_steps = int(sys.argv[2]) if len(sys.argv) > 2 else 2_000
agent = load_agent(agent_name)
env = gym.make(agent.env_id, max_episode_steps=max_episode_steps, **agent.env_kwargs)


def collect_episode(seed: int) -> EpisodeBuffer:
    observations, steps, state, done = [env.reset(seed=seed)[0]], [], None, False
    while not done:
        action, state = agent.predict(observations[-1], state)
        observation, reward, terminated, truncated, _ = env.step(action)
        observations.append(observation)
        steps.append((action, reward, terminated, truncated))
        done = terminated or truncated
    columns = dict(zip(("actions", "rewards", "terminations", "truncations"), zip(*steps, strict=True), strict=True))
    return EpisodeBuffer(
        seed=seed, observations=np.array(observations), **{name: np.array(column) for name, column in columns.items()}
    )


dataset = minari.create_dataset_from_buffers(
    f"asteroid-dodge/{agent_name}-v0",
    [collect_episode(seed) for seed in range(1_000_000, 1_000_005)],
    env,
    algorithm_name=agent_name,
    jpeg_encoding=False,  # Minari's default, JPEG, changes Breakout's RGB values by up to 216 of 255
)
print(f"stored {minari.load_dataset(dataset.id).total_steps} steps")
