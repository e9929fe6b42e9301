"""Option-critic (Bacon, Harb and Precup, 2017), which learns its options without subgoals.

The options' policies are trained with PPO's clipped loss (Klissarov et al., 2017), and ending an option has a
deliberation cost (Harb et al., 2018). The policy over options is epsilon-greedy.
"""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from gym_asteroid_dodge.wrappers import CountBonus

ACTION_COUNT = 3


class OptionCritic(nn.Module):
    """For each option, a policy, a termination probability and a Q-value."""

    def __init__(self, observation_size: int, option_count: int, env_kwargs: dict[str, Any]) -> None:
        super().__init__()
        self.env_kwargs, self.rng = env_kwargs, np.random.default_rng(0)
        hidden_layers = nn.Linear(observation_size, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()
        self.network = nn.Sequential(*hidden_layers, nn.Linear(64, option_count * (ACTION_COUNT + 2)))

    def forward(self, observations: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        outputs = self.network(observations).unflatten(-1, (-1, ACTION_COUNT + 2))
        return outputs[..., :ACTION_COUNT].log_softmax(-1), outputs[..., -2].sigmoid(), outputs[..., -1]

    @torch.inference_mode()
    def predict(self, observations: np.ndarray, state: Any, episode_start: np.ndarray, **_: Any) -> tuple[Any, Any]:
        """Return the greedy actions, and the current options as the recurrent state."""
        log_probs, terminations, q_values = (output.numpy() for output in self(torch.from_numpy(observations)))
        rows, options = np.arange(len(observations)), q_values.argmax(axis=1)
        if state is not None:
            is_ended = episode_start | (self.rng.random(len(rows)) < terminations[rows, state])
            options = np.where(is_ended, options, state)
        return log_probs[rows, options].argmax(axis=1), options


def select(values: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    return values[torch.arange(len(indices)), indices]


def get_leg_and_position(observations: np.ndarray) -> np.ndarray:
    """Return the key to count. An observation starts with the position, and ends with 12 leg flags and the clock."""
    return np.column_stack([observations[:, -13:-1].argmax(axis=1), np.rint(observations[:, 0] * 3)])


def train(
    env_id: str,
    settings: dict[str, Any],
    steps: int,
    seed: int,
    report_score: Callable[[int, Any], float] | None = None,
    option_count: int = 4,
    deliberation_cost: float = 0.01,
    epsilon: float = 0.1,
    bonus: float = 0.3,
    action_repeat: int = 4,
    num_envs: int = 16,
    rollout_steps: int = 16,
    epochs: int = 8,
    learning_rate: float = 0.003,
    gamma: float = 0.95,
    gae_lambda: float = 0.9,
    entropy: float = 0.02,
) -> OptionCritic:
    torch.manual_seed(seed)
    env_kwargs: dict[str, Any] = settings | {
        "action_repeat": action_repeat,
        "max_episode_steps": 2_000 // action_repeat,
    }
    envs: Any = gym.make_vec(env_id, num_envs, autoreset_mode="SameStep", **env_kwargs)
    envs = CountBonus(envs, bonus, get_leg_and_position)
    observations = torch.from_numpy(envs.reset(seed=1_000_000 + num_envs * seed)[0])
    model = OptionCritic(observations.shape[1], option_count, env_kwargs)
    update_count = steps // (action_repeat * num_envs * rollout_steps)
    optimizer = torch.optim.Adam(model.parameters(), learning_rate, eps=1e-5, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, update_count)
    options, dones = torch.zeros(num_envs, dtype=torch.long), torch.ones(num_envs, dtype=torch.bool)

    def get_state_values(q_values: torch.Tensor) -> torch.Tensor:
        return (1 - epsilon) * q_values.amax(dim=1) + epsilon * q_values.mean(dim=1)

    for _ in range(update_count):
        rollout = []
        with torch.no_grad():
            for _ in range(rollout_steps):
                log_probs, terminations, q_values = model(observations)
                previous_options, is_continued = options, ~dones
                is_ended = dones | (torch.rand(num_envs) < select(terminations, options))
                is_random = torch.rand(num_envs) < epsilon
                new_options = torch.where(is_random, torch.randint(option_count, (num_envs,)), q_values.argmax(dim=1))
                options = torch.where(is_ended, new_options, options)
                log_probs = select(log_probs, options)
                actions = torch.multinomial(log_probs.exp(), 1)[:, 0]
                next_observations, rewards, terminated, truncated, _ = envs.step(actions.numpy())
                dones, values = torch.from_numpy(terminated | truncated), select(q_values, options)
                # A truncated episode is bootstrapped from the value of its last decision.
                rewards = torch.from_numpy(rewards).float() + gamma * values * torch.from_numpy(truncated & ~terminated)
                # Ending the previous option is better if this is negative.
                margins = select(q_values, previous_options) - get_state_values(q_values) + deliberation_cost
                decision = observations, options, actions, select(log_probs, actions)
                rollout.append((*decision, previous_options, margins * is_continued, values, rewards, dones))
                observations = torch.from_numpy(next_observations)

            *columns, values, rewards, episode_ends = map(torch.stack, zip(*rollout, strict=True))
            _, terminations, q_values = model(observations)
            next_values = torch.lerp(
                select(q_values, options), get_state_values(q_values), select(terminations, options)
            )
            advantages, advantage = torch.zeros_like(values), torch.zeros(num_envs)
            for step in reversed(range(rollout_steps)):
                discounts = gamma * ~episode_ends[step]
                advantage = rewards[step] - values[step] + discounts * (next_values + gae_lambda * advantage)
                advantages[step], next_values = advantage, values[step]
            batch = [column.flatten(0, 1) for column in (*columns, advantages, advantages + values)]

        for _ in range(epochs):
            optimizer.zero_grad()
            compute_loss(model, entropy, *batch).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
        schedule.step()
    if report_score:
        report_score(steps, model)
    return model


def compute_loss(model: OptionCritic, entropy: float, *batch: torch.Tensor) -> torch.Tensor:
    observations, options, actions, old_log_probs, previous_options, margins, advantages, returns = batch
    log_probs, terminations, q_values = model(observations)
    log_probs, advantages = select(log_probs, options), (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    ratios = (select(log_probs, actions) - old_log_probs).exp()
    policy_loss = -torch.min(advantages * ratios, advantages * ratios.clamp(0.8, 1.2))
    termination_loss = select(terminations, previous_options) * margins
    value_loss = 0.5 * (select(q_values, options) - returns) ** 2
    return (policy_loss + termination_loss + value_loss + entropy * (log_probs.exp() * log_probs).sum(dim=1)).mean()
