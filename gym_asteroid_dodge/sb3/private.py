"""All uses of private Stable-Baselines3 names.

tests/sb3/test_private.py checks them, and pyproject.toml sets an upper bound on the library's version.
"""

import inspect
import traceback
from itertools import islice
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm


def get_last_observations(model: BaseAlgorithm) -> Any:
    return model._last_obs


def has_unnormalized_observations(model: BaseAlgorithm) -> bool:
    """Return whether `model` was trained with `VecNormalize`.

    The result is False for an off-policy model, which sets `_last_original_obs` in either case.
    """
    return isinstance(model, OnPolicyAlgorithm) and model._last_original_obs is not None


def reset_model_env(model: BaseAlgorithm) -> None:
    """Reset the environment of `model` after `learn` has started. No public hook runs before the first reset."""
    assert model.env is not None
    model._last_obs = model.env.reset()  # type: ignore[assignment]
    if (vec_normalize := model.get_vec_normalize_env()) is not None:
        model._last_original_obs = vec_normalize.get_original_obs()


def is_called_by_algorithm() -> bool:
    """Return whether the calling `VecEnv.seed` or `VecEnv.reset` was invoked by a model that is about to train.

    SB3 seeds training environments through the same method with which a user selects test episodes.
    """
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    caller = next(frame for frame in islice(frames, 1, None) if frame.f_code.co_name not in ("seed", "reset"))
    return caller.f_code in (BaseAlgorithm.set_random_seed.__code__, BaseAlgorithm._setup_learn.__code__)


def make_blank_model(algorithm: Any, model: BaseAlgorithm) -> BaseAlgorithm:
    """Return an instance of `algorithm` without networks, like the one that SB3's `load` starts from."""
    return algorithm(policy=model.policy_class, env=None, device="cpu", _init_setup_model=False)
