"""Checks for the optional dependencies in the `train` extra."""

from importlib.util import find_spec

FAST_OPTION_HINT = "; a DQN or PPO recipe also runs without them, with --fast or fast=True"


def has_train_extra() -> bool:
    return find_spec("rl_zoo3") is not None


def require_train_extra(hint: str = "") -> None:
    """Raise `ModuleNotFoundError` unless the `train` extra is installed. `hint` is appended to the message."""
    if not has_train_extra():
        raise ModuleNotFoundError(
            f'this needs Stable-Baselines3 and RL Zoo: pip install "gym-asteroid-dodge[train]"{hint}'
        )
