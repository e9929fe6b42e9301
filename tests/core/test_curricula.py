"""Settings that change from one episode to the next."""

import copy

import gymnasium as gym
import numpy as np
import pytest

from gym_asteroid_dodge import wrappers
from tests.core.helpers import (
    clone_by_pickle,
    collect_vector_steps,
    make_native_and_sync,
    make_reset_env,
    serialize_rollout,
)
from tests.helpers import assert_tree_equal

SETTING_CHANGES = [
    ("AsteroidDodge-v0", "spawn_interval", 1),
    ("AsteroidDodge-v0", "max_rocks", 2),
    ("AsteroidDodge-v0", "speeds", (1, 3, 3)),
    ("AsteroidDodgeLanding-v0", "paddle_width", 9),
    ("AsteroidDodgePixels-v0", "max_drift", 1.5),
    ("AsteroidDodgeGoal-v0", "paddle_width", 9),
    ("AsteroidDodgeNearby-v0", "reward", "sparse"),
    ("AsteroidDodgeReachWorker-v0", "interval", 3),
    ("AsteroidDodgeCompactWorker-v0", "subgoal_bonus", 0.04),
    ("AsteroidDodgeReachManager-v0", "interval", 5),
    ("AsteroidDodgeReachManager-v0", "gamma", 0.9),
    ("AsteroidDodgeReachManager-v0", "mask", False),
    ("AsteroidDodgeReachManager-v0", "max_paddle_steps", 30),
    ("PaddleBreakout-v0", "action_repeat", 7),
]
parametrize_change = pytest.mark.parametrize(("env_id", "name", "value"), SETTING_CHANGES)


@parametrize_change
def test_setting_takes_effect_at_next_reset(env_id, name, value):
    env, default_env = make_reset_env(env_id), make_reset_env(env_id)
    assert env.get_wrapper_attr(name) != value
    env.set_wrapper_attr(name, value)
    assert env.get_wrapper_attr(name) == value
    env = copy.deepcopy(env)
    terminated = truncated = False
    while not (terminated or truncated):
        result = env.step(1)
        assert_tree_equal(result, default_env.step(1))
        _, _, terminated, truncated, _ = result
    expected = serialize_rollout(gym.make(env_id, **{name: value}))
    assert serialize_rollout(env) == expected != serialize_rollout(default_env)


@parametrize_change
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_per_env_settings_match_sync_vector_env(env_id, name, value, mode):
    native, sync = make_native_and_sync(env_id, mode, max_episode_steps=30)
    default = native.get_attr(name)[0]
    for envs in (native, sync):
        envs.reset(seed=0)
        collect_vector_steps(envs, 5)
        envs.set_attr(name, [value, default, default, value])
    native = clone_by_pickle(native)
    assert native.get_attr(name) == sync.get_attr(name) == (value, default, default, value)
    assert_tree_equal(collect_vector_steps(native, 80), collect_vector_steps(sync, 80))
    native.set_attr(name, value)
    assert native.get_attr(name) == (value,) * 4 and getattr(native.get_sub_env(1), name) == value


def test_per_env_settings_are_independent_of_num_threads(force_threading):
    results = []
    for num_threads in (1, 3):
        envs = gym.make_vec("AsteroidDodge-v0", 10, num_threads=num_threads)
        envs.reset(seed=0)
        envs.set_attr("paddle_width", np.arange(1, 11))
        results.append(collect_vector_steps(envs, 200))
    assert_tree_equal(*results)


def test_invalid_change_raises_and_keeps_settings():
    envs, env = gym.make_vec("AsteroidDodgeLanding-v0", 3), gym.make("AsteroidDodgeCompactManager-v0")
    for call, message in [
        (lambda: envs.set_attr("paddle_width", [5, 5, 32]), "paddle_width must be"),
        (lambda: envs.set_attr("paddle_width", [5, 5]), "num_envs=3 values, got 2"),
        (lambda: envs.set_attr("landing_steps", 4), "cannot change"),
        (lambda: envs.set_attr("max_episode_steps", 5), "cannot change"),
        (lambda: envs.set_attr("task", "flat"), "cannot change"),
        (lambda: env.set_wrapper_attr("worker_observation", "reach"), "cannot change"),
        (lambda: env.set_wrapper_attr("worker", "hrl-compact"), "cannot change"),
        (lambda: env.set_wrapper_attr("paddle_width", 0), "paddle_width must be"),
        (lambda: wrappers.LandingObservation(env).set_wrapper_attr("landing_steps", 4), "observation space"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(AttributeError, match="set_attr"):
        envs.paddle_width = 5
    assert envs.get_attr("paddle_width") == (3, 3, 3) and envs.get_attr("landing_steps") == (8, 8, 8)
    assert env.get_wrapper_attr("paddle_width") == 3


def test_custom_attributes_persist_per_sub_env():
    envs = gym.make_vec("AsteroidDodge-v0", 2)
    with pytest.raises(AttributeError):
        envs.get_attr("level")
    envs.set_attr("level", [1, 2])
    envs.reset(seed=0)
    clone = clone_by_pickle(envs)
    clone.call("step", 0)
    assert clone.get_attr("level") == (1, 2) and (clone.observe()[:, 0] < envs.observe()[:, 0]).all()


@pytest.mark.parametrize(
    ("wrapper_class", "env_id", "name", "value"),
    [
        (wrappers.Manager, "AsteroidDodge-v0", "interval", 3),
        (wrappers.Manager, "AsteroidDodge-v0", "gamma", 0.5),
        (wrappers.ReachObservation, "AsteroidDodge-v0", "interval", 3),
        (wrappers.FeatureObservation, "PaddleBreakout-v0", "features", "distances"),
    ],
)
def test_wrapper_argument_takes_effect_at_next_reset(wrapper_class, env_id, name, value):
    env, default_env = wrapper_class(gym.make(env_id)), wrapper_class(gym.make(env_id))
    env.reset(seed=0)
    default_env.reset(seed=0)
    env.set_wrapper_attr(name, value)
    assert_tree_equal(env.step(1), default_env.step(1))
    expected = serialize_rollout(wrapper_class(gym.make(env_id), **{name: value}))
    assert serialize_rollout(env) == expected != serialize_rollout(default_env)


def test_wrapper_without_interval_uses_env_setting():
    env = wrappers.ReachObservation(gym.make("AsteroidDodgeReachWorker-v0", interval=8))
    env.set_wrapper_attr("interval", 3)
    assert serialize_rollout(env) == serialize_rollout(gym.make("AsteroidDodgeReachWorker-v0", interval=3))


def test_set_state_accepts_current_or_pending_settings():
    env, wide_env = make_reset_env("AsteroidDodge-v0").unwrapped, make_reset_env("AsteroidDodgeWide-v0").unwrapped
    narrow_state, wide_state = env.get_state(), wide_env.get_state()
    env.paddle_width = 7
    assert env.get_state() == narrow_state
    env.set_state(narrow_state)
    assert_tree_equal(env.set_state(wide_state), wide_env.observe())
    with pytest.raises(ValueError, match="settings must match"):
        env.set_state(narrow_state)
