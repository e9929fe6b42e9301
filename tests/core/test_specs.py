"""Specs track changed arguments, and arguments that would have no effect are rejected."""

import copy
import json

import gymnasium as gym
import numpy as np
import pytest
import yaml
from gymnasium.envs.registration import EnvSpec

from gym_asteroid_dodge.breakout.envs import BreakoutEnv
from gym_asteroid_dodge.dodge.envs import DodgeEnv, GoalEnv
from gym_asteroid_dodge.wrappers import Manager, ReachObservation
from tests.core.helpers import clone_by_pickle, collect_vector_steps
from tests.helpers import assert_tree_equal, collect_random_steps, requires_train_extra


def collect_rollout(env):
    return [env.reset(seed=1), *collect_random_steps(env, 60)]


@pytest.mark.parametrize("is_cached", [False, True])
def test_spec_follows_set_wrapper_attr(is_cached):
    env = gym.make("AsteroidDodge-v0", max_rocks=np.int64(9))
    if is_cached:
        assert env.spec.kwargs == {"max_rocks": 9}
    env.set_wrapper_attr("paddle_width", 7)
    env.set_wrapper_attr("speeds", np.array([1, 3]))
    assert env.spec.kwargs == {"max_rocks": 9, "paddle_width": 7, "speeds": (1, 3)}
    assert_tree_equal(collect_rollout(gym.make(EnvSpec.from_json(env.spec.to_json()))), collect_rollout(env))
    env.set_wrapper_attr("paddle_width", 3)
    assert gym.make(env.spec).get_wrapper_attr("paddle_width") == 3


@pytest.mark.parametrize("clone", [copy.deepcopy, clone_by_pickle])
def test_specs_of_copies_are_independent(clone):
    env = gym.make("AsteroidDodge-v0")
    assert env.spec == EnvSpec.from_json(env.spec.to_json()) == clone_by_pickle(env.spec)
    other_envs = [clone(env), gym.make(env.spec), gym.make_vec(env.spec, 2, "sync")]
    other_envs[0].set_wrapper_attr("max_rocks", 2)
    env.set_wrapper_attr("paddle_width", 7)
    assert [env.spec.kwargs, other_envs[0].spec.kwargs] == [{"paddle_width": 7}, {"max_rocks": 2}]
    assert not any("paddle_width" in other.spec.kwargs for other in other_envs)


@pytest.mark.parametrize("wrapper", [Manager, ReachObservation])
def test_spec_follows_wrapper_arguments(wrapper):
    env = gym.wrappers.ClipReward(wrapper(gym.make("AsteroidDodge-v0"), interval=8), -0.5, 0.5)
    assert env.spec.additional_wrappers[0].kwargs["interval"] == 8
    env.set_wrapper_attr("interval", 3)
    assert_tree_equal(collect_rollout(gym.make(env.spec)), collect_rollout(env))


def test_spec_follows_replace_worker():
    envs = gym.make_vec("AsteroidDodgeCompactManager-v0", 2)
    first_env = envs.get_sub_env(0)
    envs.get_sub_env(1).replace_worker("hrl-compact")
    assert envs.spec.kwargs["worker"] == first_env.spec.kwargs["worker"] == "hrl-compact"


def test_vector_and_sub_env_specs_follow_set_attr():
    envs = gym.make_vec("AsteroidDodge-v0", 3, max_episode_steps=30, num_threads=2)
    envs.set_attr("spawn_interval", 2)
    envs.set_attr("paddle_width", [3, 5, 7])
    rebuilt = gym.make_vec(EnvSpec.from_json(envs.spec.to_json()))
    assert_tree_equal(rebuilt.reset(seed=0), envs.reset(seed=0))
    assert_tree_equal(collect_vector_steps(rebuilt, 60), collect_vector_steps(envs, 60))
    expected = gym.make("AsteroidDodge-v0", max_episode_steps=30, spawn_interval=2, paddle_width=7)
    assert_tree_equal(collect_rollout(gym.make(envs.get_attr("spec")[2])), collect_rollout(expected))


@pytest.mark.parametrize("name", ["max_episode_steps", "num_threads", "interval", "landing_steps", "gamma"])
def test_rejects_assignment_without_effect(name):
    env, envs = gym.make("AsteroidDodge-v0"), gym.make_vec("AsteroidDodge-v0", 2)
    for set_attribute in (env.set_wrapper_attr, envs.set_attr, lambda *args: setattr(env.unwrapped, *args)):
        with pytest.raises(ValueError, match=name):
            set_attribute(name, 5)


def test_vector_arguments_cannot_be_assigned():
    with pytest.raises(ValueError, match="copy is fixed"):
        gym.make_vec("AsteroidDodge-v0", 2).copy = False


@pytest.mark.parametrize("env_id", ["AsteroidDodgeReachWorker-v0", "AsteroidDodgeGoal-v0"])
def test_fixed_reward_task_rejects_reward_setting(env_id):
    for make in (gym.make, gym.make_vec):
        with pytest.raises(TypeError, match="unexpected keyword argument 'reward'"):
            make(env_id, reward="sparse")
    with pytest.raises(ValueError, match="reward is not a setting"):
        gym.make(env_id).set_wrapper_attr("reward", "sparse")


def test_env_classes_validate_task():
    assert isinstance(GoalEnv().observation_space, gym.spaces.Dict)
    with pytest.raises(ValueError, match="task must be"):
        GoalEnv("flat")
    with pytest.raises(TypeError, match="'interval' for task='flat'; it applies only if task is one of 'reach'"):
        DodgeEnv(interval=8)
    with pytest.raises(TypeError, match="task is one of 'features'"):
        BreakoutEnv(features="sides")


@requires_train_extra
@pytest.mark.parametrize("env_id", ["AsteroidDodge-v0", "AsteroidDodgeReachManager-v0", "PaddleBreakout-v0"])
def test_torchrl_gym_env_rollout(env_id):
    env = pytest.importorskip("torchrl.envs").GymEnv(env_id)
    assert env.rollout(1)["next", "reward"].shape == (1, 1)


def test_spec_serializes_with_json_and_yaml():
    spec = gym.make("AsteroidDodge-v0").unwrapped.spec
    assert json.loads(json.dumps(vars(spec)))["id"] == spec.id
    assert yaml.unsafe_load(yaml.dump(spec)) == spec
