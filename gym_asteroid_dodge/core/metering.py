"""Measures what a process trains on, for the benchmark. Until `start_metering` is called, nothing is recorded."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gym_asteroid_dodge.core.settings import RUNNING, Settings, decode_settings, view_as_bytes


@dataclass
class Usage:
    """The environment steps and stored agents that a process has used."""

    env_steps: int = 0
    min_seed: float = np.inf  # of the counted episodes that `evaluate` could also run
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)  # those of the counted steps, by their `repr`
    uses_subgoals: bool = False
    loaded_agents: set[str] = field(default_factory=set)  # the SHA-256 of weights, or a scripted agent's name
    saved_agents: set[str] = field(default_factory=set)

    def merge(self, other: Usage) -> None:
        self.env_steps += other.env_steps
        self.min_seed = min(self.min_seed, other.min_seed)
        self.settings |= other.settings
        self.uses_subgoals |= other.uses_subgoals
        self.loaded_agents |= other.loaded_agents
        self.saved_agents |= other.saved_agents


_usage: Usage | None = None
_pause_depth = 0


def start_metering() -> Usage:
    """Return the usage of this process from now on. Environments that have already been stepped are not counted."""
    global _usage
    _usage = Usage()
    return _usage


def get_usage() -> Usage | None:
    return _usage


@contextmanager
def pause_step_count(is_paused: bool = True) -> Iterator[None]:
    """Exclude the steps in this block from the usage, if `is_paused` is True."""
    global _pause_depth
    _pause_depth += is_paused
    try:
        yield
    finally:
        _pause_depth -= is_paused


def record_steps(step_count: int, settings: Settings, min_seed: float = np.inf) -> None:
    if _usage and not _pause_depth:
        _usage.merge(Usage(step_count, min_seed, {repr(settings): settings.as_dict()}))


def record_usage(**fields: Any) -> None:
    """Merge `Usage(**fields)` into this process's usage, even while the step count is paused."""
    if _usage:
        _usage.merge(Usage(**fields))


def count_steps[Step: Callable[..., Any]](
    step: Step, states: np.ndarray, settings_class: Any, active_mask: np.ndarray | None = None
) -> Step:
    """Return `step` itself or, while metering, a wrapper that records its environment steps.

    `step` must step each of `states` that is running, or each in `active_mask` if that is given.
    """
    if _usage is None:
        return step

    def step_and_count(*arguments: Any) -> Any:
        if _pause_depth:
            return step(*arguments)
        stepped = states[states["status"] == RUNNING if active_mask is None else active_mask]
        result = step(*arguments)
        min_seed = float(stepped["seed"][stepped["episode"] == 0].min(initial=2**63))
        rows = view_as_bytes(stepped["settings"]).tolist()
        for row, env_count in Counter(rows).items():
            settings = decode_settings(settings_class, row)
            record_steps(env_count * settings.frames_per_step, settings, min_seed)
        return result

    return step_and_count  # type: ignore[return-value]
