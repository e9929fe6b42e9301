"""Evaluation in which every episode starts from the agent's initial memory, so that none can learn from another."""

import io
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from enum import EnumType
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gym_asteroid_dodge.agents import Agent
from gym_asteroid_dodge.evaluation import Evaluation

type ModuleFilter = Callable[[ModuleType], bool]

_SHARED_TYPES = (type, FunctionType, ModuleType, Agent, gym.Env, gym.vector.VectorEnv)
_PICKLABLE_TYPES = (type(None), bool, int, float, str, bytes, tuple, list, dict, set, np.ndarray, pickle.PickleBuffer)


def evaluate_isolated(
    agent: Any, evaluate: Callable[[Any, int, int], Evaluation], episodes: int, seed: int, is_user_module: ModuleFilter
) -> Evaluation:
    """Return `evaluate(agent, episodes, seed)`, as if each episode had its own copy of the resolved `agent`."""
    if isinstance(agent, Agent):  # its only memory is the recurrent state, which has a row per episode
        return evaluate(agent, episodes, seed)
    memory = AgentMemory(agent, is_user_module)
    evaluation = None if agent.is_function else _evaluate_if_memoryless(memory, evaluate, episodes, seed)
    if evaluation is None:
        parts = []
        for episode_seed in range(seed, seed + episodes):
            with memory.use_copy() as clone:
                parts.append(evaluate(clone, 1, episode_seed))
        metrics = {name: np.concatenate([part.episodes[name] for part in parts]) for name in parts[0].episodes}
        evaluation = replace(parts[0], episodes=metrics)
    memory.require_unchanged_models()
    return evaluation


class _HasMemoryError(Exception):
    """Stops a batched evaluation of an agent that has a recurrent state."""


def _evaluate_if_memoryless(
    memory: AgentMemory, evaluate: Callable[[Any, int, int], Evaluation], episodes: int, seed: int
) -> Evaluation | None:
    """Run all episodes as one batch, which is far faster. Return None if the agent has remembered anything."""
    with memory.use_copy() as clone, suppress(_HasMemoryError):
        initial_memory, act = memory.serialize(clone), clone.act

        def act_without_state(*arguments: Any) -> tuple[Any, Any]:
            actions, state = act(*arguments)
            if state is not None and not _is_sb3_object(clone.model):  # SB3's state has a row per episode
                raise _HasMemoryError
            return actions, state

        clone.act = act_without_state
        evaluation = evaluate(clone, episodes, seed)
        del clone.act
        if memory.serialize(clone) == initial_memory:
            return evaluation
    return None


class _Variable(NamedTuple):
    """A closure variable, global, class attribute or default argument."""

    get: Callable[[], Any]
    set: Callable[[Any], None]


class AgentMemory:
    """A copy of everything in which an agent can store data: its attributes, and the variables that its code reads.

    Functions, classes, environments, SB3's objects and whatever cannot be pickled are shared between copies.
    """

    def __init__(self, agent: Any, is_user_module: ModuleFilter) -> None:
        self._is_user_module = is_user_module
        self._shared: dict[int, Any] = {}
        self._variables: list[_Variable] = []
        visited_count = 0
        while True:  # the variables' values may refer to more functions and classes
            self._initial_memory = self.serialize(agent)
            owners, visited_count = list(self._shared.values())[visited_count:], len(self._shared)
            if not (variables := [variable for owner in owners for variable in self._iter_variables(owner)]):
                break
            self._variables += variables
        self._initial_weights = self._serialize_models()

    def serialize(self, agent: Any) -> bytes:
        """Return a pickle of `agent` and of the variables' current values."""
        pickler = pickle.Pickler(file := io.BytesIO())
        pickler.persistent_id = self._get_shared_id  # type: ignore[method-assign]
        pickler.dump((agent, [variable.get() for variable in self._variables]))
        return file.getvalue()

    @contextmanager
    def use_copy(self) -> Iterator[Any]:
        """Yield a copy of the initial agent, with the variables bound to copies of their initial values."""
        unpickler = pickle.Unpickler(io.BytesIO(self._initial_memory))
        unpickler.persistent_load = self._shared.__getitem__  # type: ignore[method-assign, assignment]
        clone, copied_values = unpickler.load()
        original_values = [variable.get() for variable in self._variables]
        try:
            self._assign_variables(copied_values)
            yield clone
        finally:
            self._assign_variables(original_values)

    def require_unchanged_models(self) -> None:
        if not self._initial_weights.items() <= self._serialize_models().items():
            raise ValueError("the agent trained an SB3 model during its evaluation; it must only call predict")

    def _serialize_models(self) -> dict[int, bytes]:
        return {
            key: b"".join(tensor.cpu().numpy().tobytes() for tensor in value.policy.state_dict().values())
            for key, value in self._shared.items()
            if _is_sb3_object(value) and hasattr(type(value), "learn")
        }

    def _assign_variables(self, values: list[Any]) -> None:
        for variable, value in zip(self._variables, values, strict=True):
            if variable.get() is not value:
                variable.set(value)

    def _get_shared_id(self, value: Any) -> int | None:
        if type(value) in _PICKLABLE_TYPES:
            return None
        if not isinstance(value, _SHARED_TYPES) and not _is_sb3_object(value):
            with suppress(Exception):
                if not isinstance(value.__reduce_ex__(pickle.DEFAULT_PROTOCOL), str):
                    return None
        return id(self._shared.setdefault(id(value), value))

    def _iter_variables(self, owner: Any) -> Iterator[_Variable]:
        """Yield the variables of a shared function, class or module. A library's globals are not agent memory."""
        owner = owner.__func__ if isinstance(owner, (staticmethod, classmethod)) else owner
        module = owner if isinstance(owner, ModuleType) else sys.modules.get(getattr(owner, "__module__", ""))
        is_user_code = module is None or self._is_user_module(module)
        if isinstance(owner, FunctionType) and (is_user_code or not owner.__module__.startswith("gym_asteroid_dodge.")):
            for cell in owner.__closure__ or ():  # a library's decorator may hold the user's function
                with suppress(ValueError):  # raised for the cell of an unassigned variable
                    _ = cell.cell_contents
                    yield _bind_attribute(cell, "cell_contents")
        if not is_user_code:
            return
        if isinstance(owner, FunctionType):
            yield from (_bind_attribute(owner, name) for name in ("__defaults__", "__kwdefaults__", "__dict__"))
            names = owner.__globals__.keys() & _iter_names(owner.__code__)
            yield from (_bind_item(owner.__globals__, name) for name in sorted(names))
        elif isinstance(owner, ModuleType):
            yield from (_bind_item(vars(owner), name) for name in list(vars(owner)) if not name.startswith("__"))
        elif isinstance(owner, type) and not isinstance(owner, EnumType):
            yield _Variable(lambda: owner.__bases__, lambda _: None)  # so that the base classes are visited too
            for name in [name for name in vars(owner) if name == "__call__" or not name.startswith("__")]:
                yield _Variable(partial(vars(owner).__getitem__, name), partial(setattr, owner, name))


def _bind_attribute(owner: Any, name: str) -> _Variable:
    return _Variable(partial(getattr, owner, name), partial(setattr, owner, name))


def _bind_item(namespace: dict[str, Any], name: str) -> _Variable:
    return _Variable(partial(namespace.__getitem__, name), partial(namespace.__setitem__, name))


def _iter_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_names(constant)


def _is_sb3_object(value: Any) -> bool:
    return type(value).__module__.startswith(("stable_baselines3.", "sb3_contrib.", "gym_asteroid_dodge.sb3.vec_env"))
