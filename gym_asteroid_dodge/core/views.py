"""Observation functions (`View`), their spaces, and the scripted policies that all environments share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from gym_asteroid_dodge.core.compiling import Record, inline
from gym_asteroid_dodge.core.rng import Stream, below, draw

ObserveFn = Callable[[Record, Record, np.ndarray], None]  # (state, params, observation to fill)


@dataclass(frozen=True, eq=False)
class View:
    """An observation function: a compiled function that fills an observation, and the space of that observation.

    Args:
        observe: `observe(state, options, observation)` fills all of `observation`, and must not modify `state`.
        box: The space of the array that `observe` fills.
        options: Numeric parameters, which `observe` reads as `options.NAME`.
        parts: Named slices that split the array into a `Dict` observation.
        mask_at: The offset of the action mask in the array. The mask has a 1 for each legal action.
        observe_subgoal: If the observation includes a subgoal, the `observe` function of the `subgoal` view.
        random: Whether `observe` uses the environment's seed, which an agent must then supply.
        name, arguments: The view's name and the arguments of its factory. The environment definition sets both.

    Examples:
        >>> from gym_asteroid_dodge.core import View, inline, unit_box
        >>> @inline
        ... def observe_position(state, options, observation):
        ...     observation[0] = state.position / options.scale
        >>> View(observe_position, unit_box(1), {"scale": 10}).space
        Box(0.0, 1.0, (1,), float32)
    """

    observe: ObserveFn
    box: spaces.Box
    options: dict[str, Any] = field(default_factory=dict)
    parts: dict[str, slice] | None = None
    mask_at: int | None = None
    observe_subgoal: ObserveFn | None = None
    random: bool = False
    name: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)

    @property
    def space(self) -> spaces.Space:
        if self.parts is None:
            return self.box
        low, high = self.box.low, self.box.high
        return spaces.Dict({name: spaces.Box(low[part], high[part]) for name, part in self.parts.items()})

    @cached_property
    def subgoal(self) -> View | None:
        """A view of four integers: the subgoal, the bitmask of legal subgoals, the steps left and the duration."""
        return View(self.observe_subgoal, make_integer_box(4), self.options) if self.observe_subgoal else None

    def split(self, values: np.ndarray) -> Any:
        """Return `values` as an element of `space`: unchanged, or as a dictionary of slices of its last axis."""
        return values if self.parts is None else {name: values[..., part] for name, part in self.parts.items()}


class RenderOverlay(NamedTuple):
    """The data that a renderer draws over the frame for an agent that follows a subgoal."""

    view: str  # the name of the agent's view
    subgoal: int
    legal_subgoals: int  # bitmask


def make_overlay(view: View | None, observe: Callable[[View], np.ndarray]) -> RenderOverlay | None:
    """Return the subgoal overlay of the first environment, or None if `view` shows no subgoal.

    `observe` is the `observe` method of the engine that holds the environment.
    """
    return RenderOverlay(view.name, *observe(view.subgoal)[0, :2].tolist()) if view and view.subgoal else None


def unit_box(size: int, signed: Any = ()) -> spaces.Box:
    """Return a `Box` of float32 values from 0 to 1.

    Args:
        size: The number of values.
        signed: The indices of the values whose lower bound is -1 instead.

    Examples:
        >>> from gym_asteroid_dodge.core import unit_box
        >>> unit_box(3, signed=[2]).low.tolist()
        [0.0, 0.0, -1.0]
    """
    low = np.zeros(size, np.float32)
    low[list(signed)] = -1
    return spaces.Box(low, np.ones(size, np.float32))


def make_integer_box(size: int) -> spaces.Box:
    return spaces.Box(0, np.iinfo(np.int64).max, (size,), np.int64)


def spaces_match(first: spaces.Space, second: spaces.Space) -> bool:
    """Return whether two spaces have the same shape and bounds. An image may be transposed, as SB3 does."""
    if isinstance(first, spaces.Dict) and isinstance(second, spaces.Dict):
        return first.keys() == second.keys() and all(spaces_match(first[name], second[name]) for name in first)
    if not isinstance(first, spaces.Box) or not isinstance(second, spaces.Box):
        return first == second
    first_bounds = np.stack([first.low, first.high], axis=-1)
    second_bounds = np.stack([second.low, second.high], axis=-1)
    if np.array_equal(first_bounds, second_bounds):
        return True
    return len(second.shape) == 3 and np.array_equal(first_bounds, np.moveaxis(second_bounds, 2, 0))


class Move(IntEnum):
    LEFT = 0
    STAY = 1
    RIGHT = 2


def make_random_policy() -> View:
    """Return a scripted policy that samples a `Move` uniformly. Such a policy is a view whose value is the action."""
    return View(_sample_action, make_integer_box(1), {"action_count": len(Move)}, random=True)


def make_stay_policy() -> View:
    """Return a scripted policy that always selects `Move.STAY`."""
    return View(_repeat_action, make_integer_box(1), {"action": Move.STAY.value})


@inline
def _sample_action(state: Record, params: Record, out: np.ndarray) -> None:
    out[0] = below(draw(state, Stream.AGENT, state.steps), params.action_count)


@inline
def _repeat_action(state: Record, params: Record, out: np.ndarray) -> None:
    out[0] = params.action
