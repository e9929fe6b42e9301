"""Cloned wrappers are isolated from the training environment."""

import logging
import random
import re
import sys
import threading
from collections import OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from functools import partial
from operator import attrgetter, itemgetter
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TransformObservation, vector

from gym_asteroid_dodge import evaluate

pytest.importorskip("sb3_contrib")

import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnvWrapper

from gym_asteroid_dodge.sb3.cloning import clone_wrapper
from gym_asteroid_dodge.training import make_sb3_env
from tests.sb3.helpers import (
    DODGE_ID,
    LANDING_ID,
    DelayObservation,
    evaluate_lengths,
    evaluate_lengths_with_sb3,
    make_model,
    make_policy_function,
)

GLOBAL_CALLS = []
GLOBAL_LOCK = threading.Lock()
TupleBox = namedtuple("TupleBox", "value")


@dataclass(frozen=True, slots=True)
class FrozenBox:
    value: Any


class SlotsBox:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


class AttributeWrapper(gym.Wrapper):
    def __init__(self, env, **attributes):
        super().__init__(env)
        vars(self).update(attributes)


# Each entry has a function that puts a value in a container, and one that reads it.
CONTAINERS = {
    "list": (lambda value: [value], itemgetter(0)),
    "nested": (lambda value: {"key": ([value],)}, lambda container: container["key"][0][0]),
    "set": (lambda value: {value}, lambda container: next(iter(container))),
    "deque": (lambda value: deque([value], 3), itemgetter(0)),
    "defaultdict": (lambda value: defaultdict(list, key=value), itemgetter("key")),
    "OrderedDict": (lambda value: OrderedDict(key=value), itemgetter("key")),
    "namedtuple": (TupleBox, attrgetter("value")),
    "namespace": (lambda value: SimpleNamespace(value=value), attrgetter("value")),
    "dataclass": (FrozenBox, attrgetter("value")),
    "slots": (SlotsBox, attrgetter("value")),
    "partial": (lambda value: partial(print, value), lambda container: container.args[0]),
    "closure": (lambda value: lambda: value, lambda container: container()),
    "default": (lambda value: lambda result=value: result, lambda container: container()),
    "keyword default": (lambda value: lambda *, result=value: result, lambda container: container()),
}
parametrize_container = pytest.mark.parametrize(("pack", "unpack"), CONTAINERS.values(), ids=CONTAINERS)


def record_global_call():
    with GLOBAL_LOCK:
        GLOBAL_CALLS.append(None)
    return len(GLOBAL_CALLS)


def clone_attribute(value):
    return clone_wrapper(AttributeWrapper(gym.make(LANDING_ID), value=value), gym.make(LANDING_ID)).value


@pytest.mark.parametrize("is_vector", [False, True])
def test_evaluate_does_not_mutate_closure_values(is_vector):
    history, total, call_count = [], np.zeros(1), 0

    def record_observation(observation):
        nonlocal call_count
        call_count += 1
        history.append(None)
        total[:] += 1
        return observation

    if is_vector:
        env = make_sb3_env(LANDING_ID, 2, wrappers=[lambda envs: vector.TransformObservation(envs, record_observation)])
    else:
        env = make_vec_env(LANDING_ID, 2, wrapper_class=lambda env: TransformObservation(env, record_observation, None))
    model = make_model(env).learn(16)
    expected = call_count
    evaluate(model, 2)
    assert call_count == len(history) == total[0] == expected > 0


@parametrize_container
def test_clone_isolates_function_in_container(pack, unpack):
    calls = []

    def record_call():
        calls.append(None)
        return len(calls)

    record_call()
    assert unpack(clone_attribute(pack(record_call)))() == 2
    assert len(calls) == 1


@parametrize_container
def test_clone_rebinds_env_in_container(pack, unpack):
    source, target = gym.make(LANDING_ID), gym.make(LANDING_ID)
    wrapper = AttributeWrapper(source, inner=pack(source), base=pack(source.unwrapped))
    wrapper.outer = pack(gym.Wrapper(wrapper))
    clone = clone_wrapper(wrapper, target)
    assert unpack(clone.inner) is unpack(clone.outer) is target
    assert unpack(clone.base) is target.unwrapped
    assert unpack(wrapper.inner) is source


def test_clone_rebinds_nested_functions_and_bound_methods():
    source, target = gym.make(LANDING_ID), gym.make(LANDING_ID)

    def get_env(*, env=source):
        return env

    clone = clone_wrapper(AttributeWrapper(source, function=lambda: get_env(), method=source.unwrapped.observe), target)
    assert clone.function() is target
    assert clone.method.__self__ is target.unwrapped


def test_clone_copies_globals_and_shares_uncopyable_ones():
    function = clone_attribute(record_global_call)
    assert [function(), function()] == [1, 2]
    assert GLOBAL_CALLS == []


def test_clone_copies_owner_of_bound_method():
    history, python_rng, numpy_rng = deque(), random.Random(0), np.random.default_rng(0)
    append, python_random, numpy_random = clone_attribute([history.append, python_rng.random, numpy_rng.random])
    append(1)
    assert not history
    assert (python_random(), numpy_random()) == (python_rng.random(), numpy_rng.random())


def test_clone_preserves_library_objects():
    shared = [np, np.sign, torch.tanh, print, int, object(), logging.getLogger(__name__), re.compile("a"), ...]
    assert all(copied is original for copied, original in zip(clone_attribute(shared), shared, strict=True))
    values = [Path("log"), range(3), slice(1), np.dtype("f4"), np.float32(1), int | None, gym.spaces.Box(0, 1, (2,))]
    assert clone_attribute(values) == values
    module, inputs = torch.nn.Linear(2, 1), torch.ones(2)
    clone = clone_attribute(module)
    assert clone.weight is not module.weight and clone(inputs) == module(inputs)


def test_clones_preserve_cycles_and_shared_references():
    shared = []
    shared.append(shared)
    inner = AttributeWrapper(gym.make(LANDING_ID), value=shared)
    outer = AttributeWrapper(inner, get_value=lambda: shared)
    inner_clone = clone_wrapper(inner, gym.make(LANDING_ID))
    assert clone_wrapper(outer, inner_clone).get_value() is inner_clone.value is inner_clone.value[0] is not shared


def test_cloned_vector_wrapper_reads_evaluation_env():
    def wrap_envs(envs):
        space, context = gym.make(LANDING_ID).observation_space, {"envs": [envs]}
        return vector.TransformObservation(envs, lambda _: context["envs"][0].unwrapped.observe("landing"), None, space)

    model = make_model(make_sb3_env(DODGE_ID, 4, wrappers=[wrap_envs]))
    assert evaluate_lengths(model) == evaluate_lengths(make_policy_function(model), env_id=LANDING_ID)


@pytest.mark.parametrize("make_env", [make_sb3_env, make_vec_env])
def test_cloned_vec_wrapper_reads_evaluation_sub_environments(make_env):
    class ObserveDirectly(VecEnvWrapper):
        def __init__(self, venv):
            super().__init__(venv)
            self.sources = [venv.base_envs] if make_env is make_sb3_env else list(venv.envs)

        def read_observations(self):
            return np.vstack([source.unwrapped.observe() for source in self.sources])

        def reset(self):
            self.venv.reset()
            return self.read_observations()

        def step_wait(self):
            _, *rest = self.venv.step_wait()
            return self.read_observations(), *rest

    model = make_model(ObserveDirectly(make_env(LANDING_ID, 2))).learn(16)
    assert evaluate_lengths(model) == evaluate_lengths(make_policy_function(model), env_id=LANDING_ID)


def test_evaluate_preserves_buffer_size_of_cloned_wrapper():
    model = make_model(make_sb3_env(LANDING_ID, 4, wrappers=[DelayObservation]))
    assert evaluate_lengths(model)[4:] == evaluate_lengths(model, seed=4)[:2]


def test_evaluate_reports_wrapper_and_attribute_that_cannot_be_cloned(tmp_path):
    with (tmp_path / "log.txt").open("w") as log_file:
        model = make_model(make_vec_env(LANDING_ID, wrapper_class=partial(AttributeWrapper, log_file=log_file)))
        with pytest.raises(TypeError, match=r"cannot clone the wrapper AttributeWrapper .* attribute 'log_file'"):
            evaluate(model, 1)
        log_file.write("still open")


@pytest.mark.parametrize(
    "value",
    [{"locks": [threading.Lock()]}, (index for index in ()), partial(print, file=sys.__stderr__), sys.__stderr__.write],
    ids=["lock", "generator", "partial", "bound method"],
)
def test_clone_reports_attribute_with_uncopyable_contents(value):
    with pytest.raises(TypeError, match=r"wrapper AttributeWrapper .* attribute 'value'"):
        clone_attribute(value)


class ResetTwice(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        self.env.reset(seed=seed)
        return self.env.reset()


def test_wrapper_that_resets_twice_plays_the_second_episode():
    model = make_model(make_vec_env(DODGE_ID, env_kwargs={"render_mode": None}, wrapper_class=ResetTwice))
    assert evaluate_lengths(model) == evaluate_lengths_with_sb3(model, model.get_env())
