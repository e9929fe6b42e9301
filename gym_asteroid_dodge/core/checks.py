"""Argument validation. Each error message names the argument, the expected values and the actual one."""

import difflib
import math
import numbers
import operator
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

_INT64 = np.dtype(np.int64)


def to_builtin(value: Any) -> Any:
    """Return `value` with every array and array scalar in it converted to Python lists and numbers."""
    if type(value) is dict:
        return {to_builtin(key): to_builtin(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(to_builtin, value))
    if type(value) is range:
        return list(value)
    return value.tolist() if hasattr(type(value), "tolist") else value


def check_int(name: str, value: Any, low: int, high: float = math.inf) -> int:
    number = value if type(value) is int else to_builtin(value)
    if isinstance(number, bool) or not isinstance(number, int) or not low <= number <= high:
        bounds = f"of at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
        raise ValueError(f"{name} must be an integer {bounds}, got {value!r}")
    return int(number)


def check_number(name: str, value: Any, low: float, high: float) -> float:
    value = to_builtin(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not low <= value <= high:  # type: ignore[operator]
        raise ValueError(f"{name} must be a number from {low:g} to {high:g}, got {value!r}")
    return float(value)


def check_bool(name: str, value: Any) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise ValueError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def check_choice(name: str, value: Any, choices: Collection[Any]) -> Any:
    if not isinstance(value, (str, type(None))) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


def check_mask(name: str, value: Any, num_envs: int) -> np.ndarray:
    """Return `value` as a new array of one boolean per environment."""
    mask = np.array(value)
    if mask.shape != (num_envs,) or mask.dtype != bool:
        raise ValueError(f"{name} must be {num_envs} booleans, got {mask.dtype} with shape {mask.shape}")
    return mask


def check_names(kind: str, names: Iterable[Any], valid_names: Collection[str]) -> None:
    """Raise `ValueError` for the first unknown name. `kind` is what the message calls it, such as "agent"."""
    for name in names:
        if name not in valid_names:
            raise ValueError(f"unknown {kind} {name!r}; {_suggest_name(name, valid_names)}")


def check_keywords(names: Iterable[Any], valid_names: Collection[str]) -> None:
    """Raise `TypeError` for an unknown keyword, in Python's own wording, which TorchRL's `GymEnv` matches."""
    for name in names:
        if name not in valid_names:
            raise TypeError(f"got an unexpected keyword argument {name!r}; {_suggest_name(name, valid_names)}")


def _suggest_name(name: Any, valid_names: Collection[str]) -> str:
    matches = difflib.get_close_matches(str(name), valid_names, n=1)
    return f"did you mean {matches[0]!r}?" if matches else f"the choices are: {', '.join(valid_names) or 'none'}"


def check_action(action: Any, action_count: int, name: str = "action") -> int:
    try:
        index = operator.index(action)
        if 0 <= index < action_count:
            return index
    except TypeError:
        pass
    raise ValueError(f"{name} must be one integer from 0 to {action_count - 1}, got {action!r}")


def to_action_array(actions: Any, num_envs: int, action_count: int, name: str = "actions") -> np.ndarray:
    """Return `actions` as a contiguous int64 array. The range check is left to `check_actions` or to a kernel."""
    array = np.asarray(actions)
    if array.shape != (num_envs,) or array.dtype.kind not in "iu":
        raise ValueError(
            f"{name} must be {num_envs} integers from 0 to {action_count - 1}, "
            f"got {array.dtype} with shape {array.shape}"
        )
    return np.ascontiguousarray(array, _INT64)


def check_actions(actions: Any, num_envs: int, action_count: int, name: str = "actions") -> np.ndarray:
    """Return `actions` as a contiguous int64 array, after checking its shape, dtype and range."""
    array = to_action_array(actions, num_envs, action_count, name)
    is_invalid = array.view(np.uint64) >= action_count  # negative values wrap around
    if is_invalid.any():
        index = is_invalid.argmax()
        raise ValueError(f"{name} must be integers from 0 to {action_count - 1}, got {actions[index]} at index {index}")
    return array
