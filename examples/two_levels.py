"""A manager and a worker that learn together, each by DQN, with options of varying length. Needs PyTorch.

The worker observes no rock positions, and is rewarded for reaching a lane. The manager observes each lane's safety,
and is penalized for collisions. An option lasts as long as the move to its lane, so decisions are asynchronous.
"""

import copy
import sys

import gymnasium as gym
import numpy as np
import torch
from torch import nn

NUM_ENVS, STEPS, LANES, GAMMA = 128, 3_000, 12, 0.9
SEED = int(sys.argv[1]) if len(sys.argv) > 1 else 0

torch.manual_seed(SEED)
torch.set_num_threads(1)
rng = np.random.default_rng(SEED)


class DQN:
    """DQN on transitions with individual discounts, which are 0 after a collision."""

    def __init__(self, inputs: int, actions: int, buffer_size: int = 50_000) -> None:
        self.q = nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, actions))
        self.target, self.optimizer = copy.deepcopy(self.q), torch.optim.Adam(self.q.parameters(), 2e-3, fused=True)
        self.schedule = torch.optim.lr_scheduler.LinearLR(self.optimizer, 1, 0, STEPS)
        self.replay, self.columns = torch.zeros(buffer_size, 2 * inputs + 3), [inputs, 1, 1, 1, inputs]
        self.actions, self.row_count = actions, 0

    @torch.no_grad()
    def act(self, observations: np.ndarray, epsilon: float) -> np.ndarray:
        greedy_actions = self.q(torch.from_numpy(observations)).argmax(dim=1).numpy()
        is_exploring = rng.random(len(observations)) < epsilon
        return np.where(is_exploring, rng.integers(self.actions, size=len(observations)), greedy_actions)

    def learn(self, *transitions: np.ndarray) -> None:
        """Store observations, actions, rewards, discounts and next observations, and take one gradient step."""
        rows = torch.from_numpy(np.column_stack(transitions)).float()
        self.replay[(self.row_count + np.arange(len(rows))) % len(self.replay)] = rows
        self.row_count += len(rows)
        sample = self.replay[rng.integers(max(min(self.row_count, len(self.replay)), 1), size=256)]
        observation, action, reward, discount, next_observation = sample.split(self.columns, dim=1)
        with torch.no_grad():
            td_target = reward + discount * self.target(next_observation).amax(dim=1, keepdim=True)
        self.optimizer.zero_grad()
        nn.functional.smooth_l1_loss(self.q(observation).gather(1, action.long()), td_target).backward()
        self.optimizer.step()
        self.schedule.step()
        if self.schedule.last_epoch % 50 == 0:
            self.target.load_state_dict(self.q.state_dict())


def run_hierarchy(manager: DQN, worker: DQN, seed: int, training: bool) -> float:
    """Run all sub-environments for a fixed number of steps, and return the steps per collision."""
    envs = gym.make_vec("gym_asteroid_dodge:AsteroidDodgeReachWorker-v0", NUM_ENVS, autoreset_mode="Disabled")
    envs.reset(seed=seed)
    # Each sub-environment's option: the manager's observation, the target lane, the duration and the elapsed steps.
    option_observations, lanes = envs.observe("manager"), np.zeros(NUM_ENVS, int)
    durations = np.zeros(NUM_ENVS, int)
    elapsed = np.zeros(NUM_ENVS, int)
    option_done = np.ones(NUM_ENVS, bool)
    collision_count = 0
    steps = STEPS if training else 1_000
    for step in range(steps):
        epsilon = max(1 - 3 * step / STEPS, 0.02) if training else 0
        option_observations[option_done] = envs.observe("manager")[option_done]
        lanes[option_done], elapsed[option_done] = manager.act(option_observations[option_done], epsilon), 0
        # Value 36 is the paddle's lane.
        durations[option_done] = 1 + np.abs(lanes - option_observations[:, 36] * (LANES - 1))[option_done].round()
        observations = envs.set_subgoal(lanes, steps=durations, where=option_done)

        actions = worker.act(observations, epsilon)
        next_observations, rewards, terminated, truncated, _ = envs.step(actions)
        elapsed += 1
        option_done = (elapsed == durations) | terminated | truncated
        if training:
            # To the worker, the end of an option is the end of an episode. A collision gives the manager -1.
            worker.learn(observations, actions, rewards, GAMMA * ~option_done, next_observations)
            option_rewards, discounts = -1.0 * terminated * GAMMA ** (elapsed - 1), GAMMA**elapsed * ~terminated
            option = option_observations, lanes, option_rewards, discounts, envs.observe("manager")
            manager.learn(*(part[option_done] for part in option))
        collision_count += terminated.sum()
        if (terminated | truncated).any():
            envs.reset(options={"reset_mask": terminated | truncated})
    return steps * NUM_ENVS / max(collision_count, 1)


manager, worker = DQN(42, LANES), DQN(6, 3)
untrained_manager, untrained_worker = copy.deepcopy(manager), copy.deepcopy(worker)
# Seeds below a million are reserved for tests.
run_hierarchy(manager, worker, seed=1_000_000 + NUM_ENVS * SEED, training=True)
print(f"survived {run_hierarchy(manager, worker, 0, False):.0f} steps per collision")
print(f"with the manager untrained, {run_hierarchy(untrained_manager, worker, 0, False):.0f}")
print(f"with the worker untrained, {run_hierarchy(manager, untrained_worker, 0, False):.0f}")
