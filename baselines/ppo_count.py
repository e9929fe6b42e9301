"""Flat PPO with a count bonus: asteroid-dodge study benchmark --function ppo_count.py:train --track route --out DIR"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.utils import LinearSchedule
from torch import nn

from gym_asteroid_dodge.training import make_sb3_env
from gym_asteroid_dodge.wrappers import CountBonus


def get_leg_and_position(observations: np.ndarray, position_bins: int, clock_bins: int) -> np.ndarray:
    """Return the key to count. An observation starts with the position, and ends with 12 leg flags and the clock."""
    positions, legs, clocks = observations[:, 0], observations[:, -13:-1].argmax(axis=1), observations[:, -1]
    return np.column_stack([legs, np.rint(positions * (position_bins - 1)), np.floor(clocks * clock_bins)])


def train(
    env_id: str,
    settings: dict[str, Any],
    steps: int,
    seed: int,
    report_score: Callable[[int, Any], float] | None = None,
    bonus: float = 0.3,
    position_bins: int = 4,
    clock_bins: int = 1,
    action_repeat: int = 1,
    num_envs: int = 32,
    rollout_steps: int = 16,
    epochs: int = 8,
    learning_rate: float = 0.003,
    gamma: float = 0.98,
    gae_lambda: float = 0.9,
    entropy: float = 0.02,
) -> PPO:
    num_envs *= max(steps // (250_000 * action_repeat), 1)  # a larger budget gets larger batches, and no more updates
    key_fn = partial(get_leg_and_position, position_bins=position_bins, clock_bins=clock_bins)
    wrappers = [partial(CountBonus, coefficient=bonus, key_fn=key_fn)] if bonus else []
    env = make_sb3_env(env_id, num_envs, wrappers=wrappers, action_repeat=action_repeat, **settings)
    rollout_size = num_envs * rollout_steps
    model = PPO(
        "MlpPolicy",
        env,
        LinearSchedule(learning_rate, 0, 1),
        n_steps=rollout_steps,
        batch_size=rollout_size,
        n_epochs=epochs,
        gamma=gamma,
        gae_lambda=gae_lambda,
        ent_coef=entropy,
        policy_kwargs={"activation_fn": nn.ReLU, "optimizer_kwargs": {"fused": True, "eps": 1e-5}},
        seed=seed,
        device="cpu",
    )
    model.learn(steps // action_repeat // rollout_size * rollout_size)
    if report_score:
        report_score(steps, model)
    return model
