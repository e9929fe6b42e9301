"""`train`, the Stable-Baselines3 integration, and the classes and functions that recipes refer to."""

import importlib
from typing import Any

from gym_asteroid_dodge.sb3.extra import require_train_extra

_SB3_EXPORTS = {
    "BestCheckpoint": "training.callbacks",
    "CapReward": "sb3.vec_env",
    "CollisionReplayBuffer": "training.replay",
    "DeepSet": "models.extractors",
    "JointTraining": "training.callbacks",
    "MaskedDQNPolicy": "training.policies",
    "NoNormalisation": "models.statistics",
    "Practice": "training.callbacks",
    "SmallCNN": "training.policies",
    "load_model": "training.resuming",
    "make_sb3_env": "sb3.vec_env",
    "native_batch": "training.zoo_setup",
    "save_agent": "sb3.conversion",
}
_LAZY_EXPORTS = {**_SB3_EXPORTS, "train": "training.pipeline"}
__all__ = [name for name in _LAZY_EXPORTS if name != "NoNormalisation"]  # only published pickles refer to that


def __getattr__(name: str) -> Any:
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in _SB3_EXPORTS:
        require_train_extra()
    return getattr(importlib.import_module(f"gym_asteroid_dodge.{_LAZY_EXPORTS[name]}"), name)
