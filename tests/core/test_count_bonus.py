"""`CountBonus` under each autoreset mode, with custom and default keys."""

from collections import Counter

import gymnasium as gym
import numpy as np
import pytest

from gym_asteroid_dodge.wrappers import CountBonus

NUM_ENVS = 4


def get_positions(observations):
    return observations[:, 0]


@pytest.mark.parametrize("autoreset_mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize("copy", [True, False])
def test_bonus_matches_reference_counts(autoreset_mode, copy):
    kwargs = {"autoreset_mode": autoreset_mode, "max_episode_steps": 7}
    envs = CountBonus(gym.make_vec("AsteroidDodge-v0", NUM_ENVS, copy=copy, **kwargs), 0.5, get_positions)
    reference = gym.make_vec("AsteroidDodge-v0", NUM_ENVS, **kwargs)
    envs.reset(seed=0), reference.reset(seed=0)
    counts, awaits_reset = Counter(), np.zeros(NUM_ENVS, bool)
    for actions in np.random.default_rng(0).integers(3, size=(30, NUM_ENVS)):
        observations, rewards, terminated, truncated, info = reference.step(actions)
        final_rows = zip(observations, info.get("final_obs", [None] * NUM_ENVS), strict=True)
        positions = [(row if final_row is None else final_row)[0] for row, final_row in final_rows]
        counts.update(position for position, is_reset in zip(positions, awaits_reset, strict=True) if not is_reset)
        bonuses = [
            0 if is_reset else 0.5 / counts[key] ** 0.5 for key, is_reset in zip(positions, awaits_reset, strict=True)
        ]
        np.testing.assert_allclose(envs.step(actions)[1], rewards + bonuses)
        dones = terminated | truncated
        awaits_reset = dones & (autoreset_mode == "NextStep")
        if autoreset_mode == "Disabled" and dones.any():
            envs.reset(options={"reset_mask": dones}), reference.reset(options={"reset_mask": dones})


def test_default_key_counts_the_rarest_value():
    envs = CountBonus(gym.make_vec("AsteroidDodgeLanding-v0", 1, reward="sparse", spawn_interval=10_000), 1)
    envs.reset(seed=0)
    bonuses = [envs.step([action])[1].item() for action in (1, 1, 1, 1, 0, 2)]
    np.testing.assert_allclose(bonuses, np.array([1, 2, 3, 4, 1, 5]) ** -0.5)


def test_default_key_handles_unbounded_observations():
    envs = CountBonus(gym.make_vec("CartPole-v1", 2, vectorization_mode="sync"), 1)
    envs.reset(seed=0)
    rewards = np.array([envs.step(np.array([step % 2, 0]))[1] for step in range(200)])
    assert np.isfinite(rewards).all() and rewards[:5].mean() > 1.3 > np.median(rewards[-50:]) > 1


def test_key_fn_receives_dict_observations():
    envs = gym.make_vec("AsteroidDodgeGoal-v0", 2, autoreset_mode="SameStep", max_episode_steps=1)
    reference = gym.make_vec("AsteroidDodgeGoal-v0", 2)
    envs = CountBonus(envs, 1, lambda observations: observations["achieved_goal"])
    envs.reset(seed=0), reference.reset(seed=0)
    np.testing.assert_allclose(envs.step([0, 2])[1], reference.step([0, 2])[1] + 1)


@pytest.mark.parametrize(
    ("make_wrapper", "error", "message"),
    [
        (lambda: CountBonus(gym.make("AsteroidDodge-v0"), 1), TypeError, "vector environment"),
        (lambda: CountBonus(gym.make_vec("AsteroidDodge-v0"), -1), ValueError, "coefficient"),
        (lambda: CountBonus(gym.make_vec("AsteroidDodgeGoal-v0"), 1), TypeError, "key_fn is required"),
    ],
)
def test_constructor_rejects_invalid_arguments(make_wrapper, error, message):
    with pytest.raises(error, match=message):
        make_wrapper()


def test_step_rejects_wrong_number_of_keys():
    envs = CountBonus(gym.make_vec("AsteroidDodge-v0", 2), 1, lambda observations: 0)
    envs.reset(seed=0)
    with pytest.raises(ValueError, match="num_envs=2 keys"):
        envs.step([1, 1])
