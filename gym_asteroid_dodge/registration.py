"""The registry of environment IDs and their definitions. A definition is imported on first use."""

import pkgutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym


@dataclass(frozen=True)
class Id:
    """The registration data of one environment ID, from which its Gymnasium `EnvSpec` is made.

    Args:
        kwargs: The constructor arguments: a view name as `task`, and any settings that differ from their defaults.
        step_limit: The episode length at which to truncate (Gymnasium's `max_episode_steps`).
        reward_threshold: The mean return at which the task counts as solved.
        entry_points: The single and the vector environment class, if they are not the generic ones.
        worker: For a manager's ID, the ID on which its default worker was trained.
        nickname: The CLI name, for `asteroid-dodge play`.

    Examples:
        >>> from gym_asteroid_dodge.core import Id
        >>> ids = {"Line-v0": Id(step_limit=50), "LongLine-v0": Id({"size": 100}, step_limit=500)}
    """

    kwargs: dict[str, Any] = field(default_factory=dict)
    step_limit: int | None = None
    reward_threshold: float | None = None
    entry_points: tuple[Any, Any] | None = None
    worker: str | None = None
    nickname: str | None = None


IDS: dict[str, Id] = {}
_GAMES: dict[str, Any] = {}  # each ID's `Game`, or its "module:name" reference until it is imported
# For each RL library, the "module:name" of a function that returns a model's observation preprocessing as a worker.
WORKER_PIPELINE_FACTORIES: dict[str, str] = {}


def register_ids(ids: Mapping[str, Id], game: Any, default_entry_points: tuple[Any, Any] = (None, None)) -> None:
    """Register `ids` with Gymnasium. `game` is their definition, or a "module:name" reference to it."""
    for env_id in ids:
        # Custom IDs have no entry points and can be registered again, as happens when a notebook is rerun.
        if env_id in IDS and IDS[env_id].entry_points:
            raise ValueError(f"environment ID {env_id} is already registered")
    for env_id, entry in ids.items():
        entry_point, vector_entry_point = entry.entry_points or default_entry_points
        gym.register(
            env_id,
            entry_point=entry_point,
            vector_entry_point=vector_entry_point,
            kwargs=dict(entry.kwargs),
            max_episode_steps=entry.step_limit,
            reward_threshold=entry.reward_threshold,
            # The environments validate every call, so these two wrappers would only add overhead.
            order_enforce=False,
            disable_env_checker=True,
        )
        IDS[env_id], _GAMES[env_id] = entry, game


def check_id(env_id: str) -> str:
    """Return a registered ID without its `module:` prefix. Unlike `gym.make`, this never imports that module."""
    module, _, name = str(env_id).rpartition(":")
    if name not in IDS or (module and module not in sys.modules):
        raise ValueError(f"unknown environment {env_id!r}; expected one of {', '.join(IDS)}")
    return name


def get_default_id() -> str:
    """Return the first registered ID, on which agents are evaluated by default."""
    return next(iter(IDS))


def get_game(env_id: str) -> Any:
    """Return the environment definition (`core.Game`) of `env_id`."""
    env_id = check_id(env_id)
    if isinstance(_GAMES[env_id], str):
        _GAMES[env_id] = pkgutil.resolve_name(_GAMES[env_id])
    return _GAMES[env_id]


def list_games() -> list[Any]:
    """Return every environment definition once, in registration order."""
    return list(dict.fromkeys(map(get_game, IDS)))
