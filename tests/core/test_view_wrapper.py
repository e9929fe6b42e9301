"""The contract of every public wrapper."""

import gymnasium as gym
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env

from gym_asteroid_dodge import wrappers
from tests.core.helpers import clone_by_pickle, make_reset_env
from tests.helpers import assert_tree_equal, collect_random_steps

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("env_id", "wrapper_class"),
    [
        ("AsteroidDodge-v0", wrappers.ReachObservation),
        ("AsteroidDodge-v0", wrappers.FullObservation),
        ("AsteroidDodge-v0", wrappers.CompactObservation),
        ("AsteroidDodge-v0", wrappers.ManagerObservation),
        ("AsteroidDodge-v0", wrappers.LandingObservation),
        ("AsteroidDodge-v0", wrappers.PixelObservation),
        ("AsteroidDodge-v0", wrappers.Manager),
        ("PaddleBreakout-v0", wrappers.GridObservation),
        ("PaddleBreakout-v0", wrappers.FeatureObservation),
        ("PaddleBreakout-v0", wrappers.PixelObservation),
    ],
)
def test_wrapper_passes_check_env_and_round_trips(env_id, wrapper_class):
    env = wrapper_class(gym.make(env_id))
    with pytest.warns(UserWarning, match="different from the unwrapped"):
        check_env(env)
    rebuilt = gym.make(EnvSpec.from_json(env.spec.to_json()))
    assert_tree_equal(rebuilt.reset(seed=3), env.reset(seed=3))
    clone = clone_by_pickle(env)
    expected = collect_random_steps(env, 60)
    assert_tree_equal(collect_random_steps(rebuilt, 60), expected)
    assert_tree_equal(collect_random_steps(clone, 60), expected)


@pytest.mark.parametrize("id_prefix", ["AsteroidDodge", "PaddleBreakout"])
def test_pixel_wrapper_matches_pixel_id(id_prefix):
    wrapped = wrappers.PixelObservation(make_reset_env(f"{id_prefix}-v0"))
    expected = collect_random_steps(make_reset_env(f"{id_prefix}Pixels-v0"), 80)
    assert_tree_equal(collect_random_steps(wrapped, 80), expected)


def test_wrapper_rejects_other_environments():
    for env in (gym.make("CartPole-v1"), gym.make("PaddleBreakout-v0"), gym.make_vec("AsteroidDodge-v0", 2)):
        with pytest.raises(TypeError, match="a single environment such as AsteroidDodge-v0"):
            wrappers.CompactObservation(env)
