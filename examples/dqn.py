"""A complete DQN in one file. It passes the Landing ID's reward threshold in seconds. Needs PyTorch."""

import copy
import sys

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from gym_asteroid_dodge import evaluate

ENV_ID = "AsteroidDodgeLanding-v0"
NUM_ENVS, UPDATES, BATCH_SIZE, BUFFER_SIZE = 64, 4_000, 256, 100_000
GAMMA, LEARNING_RATE, TARGET_INTERVAL = 0.9, 3e-3, 50
SEED = int(sys.argv[1]) if len(sys.argv) > 1 else 0

torch.manual_seed(SEED)
torch.set_num_threads(1)
rng = np.random.default_rng(SEED)
envs = gym.make_vec(ENV_ID, NUM_ENVS, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)
size = envs.observation_space.shape[1]
q_network = nn.Sequential(nn.Linear(size, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 3))
target_network, optimizer = copy.deepcopy(q_network), torch.optim.Adam(q_network.parameters(), LEARNING_RATE)
schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, UPDATES)
replay = torch.zeros(BUFFER_SIZE, 2 * size + 3)  # observation, next observation, action, reward, terminated


class GreedyPolicy:
    @torch.no_grad()
    def predict(self, observations: np.ndarray, **_: object) -> tuple[np.ndarray, None]:
        return q_network(torch.from_numpy(observations)).argmax(dim=1).numpy(), None


observations, _ = envs.reset(seed=1_000_000 + NUM_ENVS * SEED)  # seeds below a million are reserved for tests
for update in range(UPDATES):
    epsilon = max(1 - 4 * update / UPDATES, 0.02)
    greedy_actions, _ = GreedyPolicy().predict(observations)
    actions = np.where(rng.random(NUM_ENVS) < epsilon, rng.integers(3, size=NUM_ENVS), greedy_actions)
    next_observations, rewards, terminated, truncated, info = envs.step(actions)
    final_observations = next_observations.copy()
    for index in np.flatnonzero(terminated | truncated):  # these have already been reset
        final_observations[index] = info["final_obs"][index]
    transitions = np.column_stack([observations, final_observations, actions, rewards, terminated])
    replay[(update * NUM_ENVS + np.arange(NUM_ENVS)) % BUFFER_SIZE] = torch.from_numpy(transitions).float()
    observations = next_observations

    sample = replay[rng.integers(min((update + 1) * NUM_ENVS, BUFFER_SIZE), size=BATCH_SIZE)]
    observation, next_observation, action, reward, is_terminal = sample.split([size, size, 1, 1, 1], dim=1)
    with torch.no_grad():
        td_target = reward + GAMMA * (1 - is_terminal) * target_network(next_observation).amax(dim=1, keepdim=True)
    optimizer.zero_grad()
    nn.functional.smooth_l1_loss(q_network(observation).gather(1, action.long()), td_target).backward()
    optimizer.step()
    schedule.step()
    if update % TARGET_INTERVAL == 0:
        target_network.load_state_dict(q_network.state_dict())

summary = evaluate(GreedyPolicy(), env_id=ENV_ID).summary
print(f"survived {summary['length']:.0f} steps on average")
print(f"mean return {summary['reward']:.1f}, threshold {gym.spec(ENV_ID).reward_threshold}")
