"""TorchRL works with the native vector environment, without an adapter of ours."""

import gymnasium as gym
import pytest

from gym_asteroid_dodge import evaluate

pytest.importorskip("torchrl")

import torch
from torchrl.envs import GymWrapper
from torchrl.modules import MLP, QValueActor
from torchrl.objectives import DQNLoss

ENV_ID = "AsteroidDodgeLanding-v0"


def test_torchrl_dqn_learns_offline():
    torch.manual_seed(0)
    envs = gym.make_vec(ENV_ID, 128, autoreset_mode="SameStep", reward="sparse", spawn_interval=2)
    env = GymWrapper(envs, categorical_action_encoding=True)
    env.set_seed(1_000_000)
    experience = env.rollout(150, break_when_any_done=False).reshape(-1)
    network = MLP(envs.single_observation_space.shape[0], 3, num_cells=[64], activation_class=torch.nn.ReLU)
    loss = DQNLoss(QValueActor(network, action_space="categorical"), action_space="categorical", delay_value=False)
    loss.make_value_estimator(gamma=0.7)
    optimizer = torch.optim.Adam(loss.parameters(), 3e-3)
    for _ in range(500):
        optimizer.zero_grad()
        loss(experience[torch.randint(len(experience), (256,))])["loss"].backward()
        optimizer.step()

    def select_greedy_action(observation):
        return int(network(torch.from_numpy(observation)).argmax())

    assert evaluate(select_greedy_action, 10, env_id=ENV_ID).summary["length"] > 200
