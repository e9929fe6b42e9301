"""Writing and inspecting `VecNormalize` pickles. This module does not import SB3, since export works without it."""

import io
import pickle
from typing import Any

# The attributes that SB3 needs after `VecNormalize.load`.
_REQUIRED_ATTRIBUTES = {
    *("observation_space", "action_space", "num_envs", "training", "gamma", "epsilon"),
    *("norm_obs", "norm_obs_keys", "obs_spaces", "obs_rms", "clip_obs", "old_obs"),
    *("norm_reward", "ret_rms", "clip_reward", "old_reward"),
}
# `VecNormalize.save` also writes these attributes of `VecEnv`, which a wrapper can read from its `venv`.
_OPTIONAL_ATTRIBUTES = {"render_mode", "metadata", "reset_infos", "_seeds", "_options"}


def serialize_statistics(vec_normalize: Any) -> bytes:
    """Return a pickle for `VecNormalize.load`, without the data that a user has attached to `vec_normalize`.

    A user's subclass keeps all its attributes, because its methods may need them, and an instance keeps the methods
    that it overrides. Export omits such pickles.
    """
    wrapper_class = type(vec_normalize)
    is_user_class = not wrapper_class.__module__.startswith(("stable_baselines3.", "gym_asteroid_dodge."))
    clone = object.__new__(wrapper_class)
    for name, value in vars(vec_normalize).items():
        if is_user_class or name in _REQUIRED_ATTRIBUTES or callable(getattr(wrapper_class, name, None)):
            vars(clone)[name] = value
    vars(clone).update(venv=None, class_attributes={}, returns=None)  # `__getstate__` deletes these, so they must exist
    try:
        return pickle.dumps(clone)
    except (TypeError, pickle.PicklingError) as error:
        details = ", ".join([str(error), *getattr(error, "__notes__", ())])  # the notes name the attribute
        raise TypeError(
            f"the attributes of the wrapper {wrapper_class.__name__} must be picklable: {details}"
        ) from None


def has_user_attributes(pickled: bytes) -> bool:
    """Return whether a `VecNormalize` pickle has attributes that SB3 does not define. No code in it is executed."""
    try:
        attributes = _StubUnpickler(io.BytesIO(pickled)).load().state
        return not attributes.keys() <= _REQUIRED_ATTRIBUTES | _OPTIONAL_ATTRIBUTES
    except Exception:  # an unreadable pickle may contain anything
        return True


class _Stub:
    """Replaces every class and function that a pickle imports."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.state: Any = {}

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        """Ignore an item of an `OrderedDict`."""


class _StubUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[_Stub]:
        return _Stub
