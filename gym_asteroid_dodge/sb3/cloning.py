"""Cloning of live wrappers, so that an evaluation neither reads nor changes the training environment."""

import contextlib
import copy
import copyreg
import dis
import weakref
from collections.abc import Iterator
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from gym_asteroid_dodge.core.engine import DropCachesMixin
from gym_asteroid_dodge.sb3.vec_env import NativeVecEnv

# A clone passes its memo to the next outer clone, so wrappers that share an object also share its copy.
_MEMO_ATTRIBUTE = "_clone_memo"
# Instances of these types are not wrapper state, and a copy of a `VecEnv` could close the pipes of the original.
_SHARED_TYPES = (ModuleType, BaseAlgorithm, VecEnv)
_ATOMIC_TYPES = (type(None), int, float, complex, str, bytes, type, CodeType, property, weakref.ref)


def get_inner_env(env: Any) -> Any:
    """Return the environment directly below a Gymnasium or SB3 wrapper, or None if `env` is not a wrapper."""
    return vars(env).get("venv" if isinstance(env, VecEnv) else "env")


def list_layers(env: Any) -> list[Any]:
    """Return the base environment of `env`, followed by its wrappers from the innermost to the outermost."""
    inner_env = get_inner_env(env)
    return [env] if inner_env is None else [*list_layers(inner_env), env]


def clone_wrapper(wrapper: Any, env: Any) -> Any:
    """Return a deep copy of `wrapper` around `env`, with its running statistics frozen."""
    clone = object.__new__(type(wrapper))
    base_env, *inner_wrappers, _ = list_layers(wrapper)
    memo = vars(env).get(_MEMO_ATTRIBUTE, {})
    for inner_wrapper in inner_wrappers:
        memo.setdefault(id(inner_wrapper), env)
    memo |= {id(base_env): env.unwrapped, id(wrapper): clone}
    copier = _Copier(_map_base_envs(base_env, env), memo)
    attributes = wrapper.__getstate__() if isinstance(wrapper, DropCachesMixin) else vars(wrapper)
    for name, value in attributes.items():
        if name in ("env", "venv"):
            vars(clone)[name] = env
        elif name == "class_attributes":  # SB3's table of the members of the class
            vars(clone)[name] = value
        else:
            try:
                vars(clone)[name] = copier.copy_value(value)
            except Exception as error:
                raise TypeError(
                    f"cannot clone the wrapper {type(wrapper).__name__} for evaluation: "
                    f"its attribute {name!r} must support copy.deepcopy ({error})"
                ) from error
    vars(clone)[_MEMO_ATTRIBUTE] = memo
    if hasattr(type(clone), "update_running_mean"):
        clone.update_running_mean = False
    return clone


def _map_base_envs(base_env: Any, env: Any) -> dict[int, Any]:
    """Map the `id` of `base_env`, and of each base environment inside it, to its counterpart in `env`."""
    replacements, new_base_env = {id(base_env): env}, env.unwrapped
    if isinstance(base_env, DummyVecEnv):
        sub_envs = new_base_env.envs if isinstance(new_base_env, DummyVecEnv) else env.get_attr("unwrapped")
        replacements |= {id(old.unwrapped): new for old, new in zip(base_env.envs, sub_envs, strict=False)}
    elif isinstance(base_env, NativeVecEnv) and isinstance(new_base_env, NativeVecEnv):
        replacements[id(base_env.base_envs)] = new_base_env.stepper.envs
    return replacements


class _Copier:
    """A `copy.deepcopy` that also copies what functions capture, and substitutes environments from `replacements`."""

    def __init__(self, replacements: dict[int, Any], memo: dict[int, Any]) -> None:
        self.replacements, self.memo = replacements, memo

    def copy_value(self, value: Any) -> Any:
        if id(value) in self.memo:
            return self.memo[id(value)]
        if isinstance(value, (gym.Env, VectorEnv, VecEnv)):
            base_env = list_layers(value)[0]
            if (env := self.replacements.get(id(base_env))) is not None:
                return env.unwrapped if value is base_env else env
        is_builtin_function = isinstance(value, BuiltinMethodType) and not hasattr(type(value.__self__), value.__name__)
        is_sentinel = type(value) is object
        if isinstance(value, _SHARED_TYPES + _ATOMIC_TYPES) or is_builtin_function or is_sentinel:
            return value
        self.memo.setdefault(id(self.memo), []).append(value)  # prevents the reuse of its `id`, as `deepcopy` does
        if isinstance(value, FunctionType):
            return self._copy_function(value)
        if isinstance(value, MethodType):
            return MethodType(value.__func__, self.copy_value(value.__self__))
        if type(value) is tuple:
            return tuple(map(self.copy_value, value))
        if hasattr(type(value), "__deepcopy__") or type(value).__module__.startswith("gym_asteroid_dodge."):
            return copy.deepcopy(value, self.memo)
        return self._copy_object(value)

    def _copy_object(self, value: Any) -> Any:
        """Rebuild a container or an instance through the pickle protocol, with a copy of each of its parts."""
        reducer = copyreg.dispatch_table.get(type(value))
        reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduced, str):  # the name of a singleton
            return value
        args, state, list_items, dict_items = (*reduced, None, None, None)[1:5]
        # The clone enters the memo before its state is copied, because the state may refer to it.
        clone = self.memo[id(value)] = reduced[0](*self.copy_value(args))
        if (state := self.copy_value(state)) is not None:
            if hasattr(type(clone), "__setstate__"):
                clone.__setstate__(state)
            else:
                attributes, slots = state if isinstance(state, tuple) else (state, {})
                if attributes:
                    vars(clone).update(attributes)
                for name, item in slots.items():
                    setattr(clone, name, item)
        for item in list_items or ():
            clone.append(self.copy_value(item))
        for key, item in dict_items or ():
            clone[self.copy_value(key)] = self.copy_value(item)
        return clone

    def _copy_function(self, function: FunctionType) -> FunctionType:
        """Return a copy of `function` with its own closure, defaults, attributes and globals."""
        cells = function.__closure__ or ()
        new_cells = [cell for cell in cells if id(cell) not in self.memo]
        closure = tuple(self.memo.setdefault(id(cell), CellType()) for cell in cells)
        namespace = self.memo.setdefault(id(function.__globals__), dict(function.__globals__))
        clone = self.memo[id(function)] = FunctionType(function.__code__, namespace, function.__name__, None, closure)
        for cell in new_cells:
            if cell != CellType():  # the cell of an unassigned variable is empty
                self.memo[id(cell)].cell_contents = self.copy_value(cell.cell_contents)
        clone.__defaults__ = self.copy_value(function.__defaults__)
        clone.__kwdefaults__ = self.copy_value(function.__kwdefaults__)
        clone.__dict__ = self.copy_value(function.__dict__)
        for name in function.__globals__.keys() & _iter_global_names(function.__code__):
            value = function.__globals__[name]
            if not isinstance(value, FunctionType) or value.__globals__ is function.__globals__:  # else it is imported
                namespace[name] = self._copy_global(value)
        return clone

    def _copy_global(self, value: Any) -> Any:
        """Return a copy of `value`, or `value` itself if it is a resource of the program, such as a log file."""
        previous_memo = dict(self.memo)
        with contextlib.suppress(Exception):
            return self.copy_value(value)
        self.memo.clear()  # discards incomplete copies
        self.memo.update(previous_memo)
        return value


def _iter_global_names(code: CodeType) -> Iterator[str]:
    """Yield the names of the globals that `code` reads, including in its nested functions and generators."""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_global_names(constant)
