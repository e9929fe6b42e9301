"""Every use of a private Numba or Gymnasium API.

tests/core/test_private.py tests each one, and pyproject.toml sets an upper bound on both libraries.
"""

import copy
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs
from gymnasium.wrappers.vector import NormalizeReward

# Kernels allocate nothing, so they need no reference counting, which would dominate their inner loops.
WITHOUT_REFERENCE_COUNTING: dict[str, Any] = {"_nrt": False}
# By default, Numba also compiles a wrapper of each function for C callers.
WITHOUT_C_WRAPPER: dict[str, Any] = {"no_cfunc_wrapper": True}


def batch_space(space: spaces.Space, num_envs: int) -> spaces.Space:
    """Return Gymnasium's `batch_space` with broadcast bounds, because tiled bounds use more memory than the states."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict({name: batch_space(subspace, num_envs) for name, subspace in space.items()})
    assert isinstance(space, spaces.Box)
    batched = copy.deepcopy(space)
    batched._shape = (num_envs, *space.shape)
    for name in ("low", "high", "bounded_below", "bounded_above"):
        setattr(batched, name, np.broadcast_to(getattr(space, name), batched.shape))
    return batched


def record_arguments(wrapper: RecordConstructorArgs, arguments: dict[str, Any]) -> None:
    """Record `arguments` for the wrapper's `spec` without a deep copy, because one of them may be a model."""
    RecordConstructorArgs.__init__(wrapper, **arguments, _disable_deepcopy=True)


def update_argument(wrapper: RecordConstructorArgs, name: str, value: Any) -> None:
    """Change an argument that `record_arguments` recorded."""
    wrapper._saved_kwargs[name] = value


def reset_returns(wrapper: NormalizeReward, reset_mask: np.ndarray) -> None:
    """Apply `NormalizeReward.reset` to only the sub-environments in `reset_mask`."""
    wrapper.accumulated_reward[reset_mask] = wrapper._prev_dones[reset_mask] = 0
