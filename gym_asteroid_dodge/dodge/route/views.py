"""The observation functions of the Route. Each observation ends with the progress: a one-hot leg and the clock."""

from dataclasses import replace

import numpy as np
from numpy import float32

from gym_asteroid_dodge.core.compiling import Record, inline
from gym_asteroid_dodge.core.views import ObserveFn, View, unit_box
from gym_asteroid_dodge.dodge import views
from gym_asteroid_dodge.dodge.route.rules import CHECK_INTERVAL, MAX_STOPS
from gym_asteroid_dodge.dodge.views import DEFAULT_LANDING_REACH, DEFAULT_LANDING_STEPS, FLAT_SIZE, WORKER_VIEWS

PROGRESS_SIZE = MAX_STOPS + 1


@inline
def observe_route(state: Record, params: Record, out: np.ndarray) -> None:
    views.observe_flat(state, params, out)
    _write_progress(state, out, FLAT_SIZE)


@inline
def observe_route_landing(state: Record, params: Record, out: np.ndarray) -> None:
    views.observe_landing(state, params, out)
    _write_progress(state, out, len(out) - PROGRESS_SIZE)


@inline
def observe_route_manager(state: Record, params: Record, out: np.ndarray) -> None:
    out[0] = views.normalize_position(state, state.paddle)
    _write_progress(state, out, 1)


@inline
def _write_progress(state: Record, out: np.ndarray, offset: int) -> None:
    for leg in range(MAX_STOPS):
        out[np.uint64(offset + leg)] = 0
    out[np.uint64(offset + state.leg)] = 1
    out[np.uint64(offset + MAX_STOPS)] = float32(state.clock) / float32(CHECK_INTERVAL)


@inline
def decode_route(state: Record, observation: np.ndarray) -> bool:
    """Invert `observe_route` into `state`, and return whether `observation` is valid for its settings."""
    leg_flags, clock = observation[FLAT_SIZE:-1], observation[-1] * CHECK_INTERVAL
    leg, nonzero_count = 0, 0
    for index in range(MAX_STOPS):
        leg = index if leg_flags[index] == 1 else leg
        nonzero_count += leg_flags[index] != 0
    is_one_hot = nonzero_count == leg_flags[leg] == 1
    if not (is_one_hot and leg < state.settings.stops and 0 <= clock < CHECK_INTERVAL):
        return False
    valid = views.decode_flat(state, observation[:FLAT_SIZE])
    state.leg, state.clock, state.t = leg, int(clock), state.steps * state.settings.action_repeat
    return valid


def make_route_view() -> View:
    return _append_progress(views.make_flat_view(), observe_route)


def make_route_landing_view(
    landing_steps: int = DEFAULT_LANDING_STEPS, landing_reach: int = DEFAULT_LANDING_REACH
) -> View:
    return _append_progress(views.make_landing_view(landing_steps, landing_reach), observe_route_landing)


def make_route_manager_view() -> View:
    return View(observe_route_manager, unit_box(1 + PROGRESS_SIZE))


def _append_progress(view: View, observe: ObserveFn) -> View:
    """Return a copy of `view` that uses `observe`, and whose space has `PROGRESS_SIZE` more values."""
    (signed_indices,) = view.box.low.nonzero()
    return replace(view, observe=observe, box=unit_box(view.box.low.size + PROGRESS_SIZE, signed_indices))


VIEWS = {
    "route": make_route_view,
    "route_landing": make_route_landing_view,
    "route_manager": make_route_manager_view,
    **{name: views.VIEWS[name] for name in WORKER_VIEWS},
}
