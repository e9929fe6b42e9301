"""The manager task, and the execution of its options.

A manager's action starts an *option*: the worker pursues the selected lane for `interval` environment steps, or until
the episode ends. `start_option`, `accumulate_reward` and `is_option_done` define an option. `OptionRunner` calls them
around a worker in Python, and the compiled training and evaluation loops receive them as `OPTION`.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numba import float64, int64

from gym_asteroid_dodge.core.checks import check_choice, check_int, check_keywords, check_mask, to_builtin
from gym_asteroid_dodge.core.compiling import ArraySpec, Kernel, Record, inline
from gym_asteroid_dodge.core.engine import Engine
from gym_asteroid_dodge.core.game import Game, OptionFunctions, StepFn, Task, get_view_defaults
from gym_asteroid_dodge.core.metering import count_steps, record_usage
from gym_asteroid_dodge.core.settings import ENDED, RUNNING
from gym_asteroid_dodge.core.views import View, make_integer_box
from gym_asteroid_dodge.dodge import subgoals
from gym_asteroid_dodge.dodge.settings import MAX_INTERVAL, ManagerSettings
from gym_asteroid_dodge.dodge.subgoals import NUM_LANES
from gym_asteroid_dodge.dodge.views import WORKER_VIEWS

if TYPE_CHECKING:
    from gym_asteroid_dodge.dodge.workers import Worker

# Called after each environment step with the worker's observations, its actions, and a mask of the stepped environments
StepCallback = Callable[[np.ndarray, np.ndarray, np.ndarray], None]
# Steps a single wrapped environment with an action, and returns the reward and whether the episode has ended
WrappedStepFn = Callable[[int], tuple[float, bool]]

MANAGER_VIEWS = {"engineered": "manager", "flat": "flat_manager"}
_INTS, _FLOATS, _BOOLS = ArraySpec(np.int64), ArraySpec(np.float64), ArraySpec(bool)


def make_task(
    game: Game, worker_observation: Any = "compact", manager_observation: str = "engineered", **arguments: Any
) -> Task:
    """Return the task for the arguments of `ManagerEnv`, except `worker` and `render_mode`."""
    view_name = MANAGER_VIEWS[check_choice("manager_observation", manager_observation, MANAGER_VIEWS)]
    task = make_task_from_settings(game, ManagerSettings, view_name, worker_observation, arguments)
    return replace(task, fixed_arguments=task.fixed_arguments | {"manager_observation": manager_observation})


def make_task_from_settings(
    game: Game,
    settings_class: type[ManagerSettings],
    view_name: str,
    worker_observation: Any,
    arguments: dict[str, Any],
) -> Task:
    """Return a manager task. `arguments` holds the settings and the parameters of the worker's observation function."""
    setting_names, view_defaults = settings_class.get_names(), {}
    if not callable(worker_observation):
        check_choice("worker_observation", worker_observation, WORKER_VIEWS)
        view_defaults = get_view_defaults(game.views[worker_observation])
    check_keywords(arguments, [*dict.fromkeys([*setting_names, *view_defaults])])
    settings = settings_class(**{name: value for name, value in arguments.items() if name in setting_names})
    if view_params := {name: value for name, value in arguments.items() if name not in setting_names}:
        game.make_view(worker_observation, **view_params)  # validates them
    fixed_arguments = {"worker_observation": worker_observation, **to_builtin(view_params)}
    view = game.make_view(view_name)
    return Task(game, settings, game.begin, game.advance, view, NUM_LANES, fixed_arguments, has_worker=True)


def load_worker(task: Task, source: Any) -> Worker:
    from gym_asteroid_dodge.dodge import workers  # slow to import, and only manager tasks need it

    record_usage(uses_subgoals=True)
    return workers.load_worker(task, source)


@inline
def start_option(state: Record, params: Record, lane: int) -> int:
    """Make `lane` the subgoal, and return the executed action, which differs from `lane` if that is masked."""
    subgoals.assign_lane(state, lane, params.interval, params.mask)
    return state.chosen_target


@inline
def accumulate_reward(state: Record, reward: float, terminated: bool, step: int) -> float:
    """Return what an option's step number `step` adds to its return, and set the status if the episode has ended."""
    if terminated or state.t >= state.settings.max_paddle_steps:
        state.status = ENDED
    return _discount_reward(state.settings, reward, step)


@inline
def is_option_done(state: Record) -> bool:
    return state.t >= state.chosen_deadline


@inline
def _discount_reward(params: Record, reward: float, step: int) -> float:
    return reward if params.gamma == 1 else params.gamma ** float(step) * reward


OPTION = OptionFunctions(start_option, accumulate_reward, is_option_done)


class OptionRunner:
    """Runs options in the environments of `engine`, for the manager IDs and the `Manager` wrapper.

    `params` holds the encoded `ManagerSettings` of each environment. By default, a kernel steps the states directly.
    The wrapper passes `step_wrapped_env` instead, so that each step goes through the wrappers below it.
    """

    def __init__(self, engine: Engine, params: np.ndarray, step_wrapped_env: WrappedStepFn | None = None) -> None:
        self._engine, states = engine, engine.states
        self._lanes = np.zeros(len(states), np.int64)
        self._actions = np.zeros(len(states), np.int64)
        self._returns = np.zeros(len(states))
        self._active_mask = np.zeros(len(states), bool)
        start_kernel = _compile_start_options(states.dtype, params.dtype)
        self._start = start_kernel.bind(states, params, self._lanes, self._returns, self._active_mask)
        if step_wrapped_env is None:
            step_kernel = _compile_step_options(states.dtype, engine.task.step_fn)
            step_options = step_kernel.bind(states, self._actions, self._returns, self._active_mask)
            self._step = count_steps(step_options, states, engine.task.settings_class, self._active_mask)
        else:
            add_reward = _compile_add_reward(states.dtype, params.dtype).bind(states, params, self._returns)
            self._step = partial(self._step_through_wrappers, step_wrapped_env, add_reward)

    def run(self, lanes: Any, worker: Worker, callback: StepCallback | None = None) -> np.ndarray:
        """Run one option in every running environment, and return the options' discounted returns."""
        observe, act = worker.make_observer(self._engine), worker.policy.act
        actions, step_options = self._actions, self._step
        self._lanes[...] = lanes
        self._start()
        for step in itertools.count():
            observations = observe()
            actions[...] = act(observations)
            if callback is None:
                any_active = step_options(step)
            else:
                stepped_mask = self._active_mask.copy()
                any_active = step_options(step)
                callback(observations, actions.copy(), stepped_mask)
            if not any_active:
                break
        return self._returns.copy()

    def _step_through_wrappers(self, step_env: WrappedStepFn, add_reward: Callable[..., bool], step: int) -> bool:
        reward, has_episode_ended = step_env(self._actions.item())
        return add_reward(float(reward), step) and not has_episode_ended


@cache
def _compile_start_options(state_dtype: np.dtype, params_dtype: np.dtype) -> Kernel:
    def start_options(
        states: np.ndarray, params: np.ndarray, lanes: np.ndarray, returns: np.ndarray, active_mask: np.ndarray
    ) -> None:
        for i in range(len(states)):
            start_option(states[i], params[i], lanes[i])
            returns[i], active_mask[i] = 0, states[i].status == RUNNING

    params_spec = ArraySpec(params_dtype, contiguous=False)  # `params` may be a field of `states`
    return Kernel(start_options, ArraySpec(state_dtype), params_spec, _INTS, _FLOATS, _BOOLS)


@cache
def _compile_step_options(state_dtype: np.dtype, step_fn: StepFn) -> Kernel:
    def step_options(
        states: np.ndarray, actions: np.ndarray, returns: np.ndarray, active_mask: np.ndarray, step: int
    ) -> bool:
        """Step the environments in `active_mask`, and return whether any option continues."""
        any_active = False
        for i in range(len(states)):
            if active_mask[i]:
                state = states[i]
                reward, terminated = step_fn(state, actions[i])
                returns[i] += accumulate_reward(state, reward, terminated, step)
                active_mask[i] = state.status != ENDED and not is_option_done(state)
                any_active |= active_mask[i]
        return any_active

    return Kernel(step_options, ArraySpec(state_dtype), _INTS, _FLOATS, _BOOLS, int64)


@cache
def _compile_add_reward(state_dtype: np.dtype, params_dtype: np.dtype) -> Kernel:
    def add_reward(states: np.ndarray, params: np.ndarray, returns: np.ndarray, reward: float, step: int) -> bool:
        """Add a wrapped environment's `reward` to the return, and return whether the option has steps left."""
        returns[0] += _discount_reward(params[0], reward, step)
        return not is_option_done(states[0])

    return Kernel(add_reward, ArraySpec(state_dtype), ArraySpec(params_dtype), _FLOATS, float64, int64)


def renew_subgoals(engine: Engine, select_lanes: Callable[[Engine, np.ndarray], np.ndarray]) -> None:
    """Start a new option wherever the last is done. `select_lanes` receives those environments and their indices."""
    states = engine.states
    (indices,) = (states["t"] >= states["chosen_deadline"]).nonzero()  # `is_option_done`, vectorized
    if len(indices):
        lanes = select_lanes(engine if len(indices) == len(states) else engine.copy_envs(indices), indices)
        _compile_restart_options(states.dtype)(states, indices.astype(np.int64), lanes)


@cache
def _compile_restart_options(state_dtype: np.dtype) -> Kernel:
    def restart_options(states: np.ndarray, indices: np.ndarray, lanes: np.ndarray) -> None:
        for i in range(len(indices)):
            state = states[indices[i]]
            start_option(state, state.settings, lanes[i])

    return Kernel(restart_options, ArraySpec(state_dtype, per_env=False), _INTS, _INTS)


def get_action_masks(task: Task, observations: np.ndarray, params: np.ndarray) -> np.ndarray:
    """Return the int8 action masks for a batch of manager observations."""
    offset = task.view.mask_at
    if offset is None:
        return np.ones((len(observations), NUM_LANES), np.int8)
    masks = observations[:, offset : offset + NUM_LANES].astype(np.int8)
    if not (uses_mask := params["mask"]).all():
        masks[~uses_mask] = 1
    return masks


@inline
def _observe_last_option(state: Record, params: Record, out: np.ndarray) -> None:
    """Write the last option's lane, and the number of environment steps since its start."""
    out[0], out[1] = state.chosen_target, state.t - (state.chosen_deadline - state.chosen_duration)


_LAST_OPTION_VIEW = View(_observe_last_option, make_integer_box(2))


def get_option_info(engine: Engine, masks: np.ndarray) -> dict[str, Any]:
    """Return the `info` of a single manager environment."""
    ((lane, steps),) = engine.observe(_LAST_OPTION_VIEW).tolist()
    return {"action_mask": masks[0], "executed_action": lane, "steps": steps}


def get_vector_option_info(engine: Engine, masks: np.ndarray) -> dict[str, Any]:
    """Return the `info` arrays of a vector environment of managers."""
    lanes, steps = engine.observe(_LAST_OPTION_VIEW).T.copy()
    return {"action_mask": masks, "executed_action": lanes, "steps": steps}


def set_subgoals(engine: Engine, lanes: Any, steps: Any, where: Any) -> None:
    """Set subgoals from scalars or per-environment arrays. If any value is invalid, no environment changes."""
    states = engine.states
    _check_steps_apply(engine.task, steps)
    where = True if where is None else where
    mask = check_mask("where", where if np.ndim(where) else np.full(len(states), where), len(states))
    lanes = _broadcast_ints("lanes", lanes, mask, 0, NUM_LANES - 1)
    steps = _broadcast_ints("steps", states["settings"]["interval"] if steps is None else steps, mask, 1, MAX_INTERVAL)
    _compile_set_subgoals(states.dtype)(states, lanes, steps, mask)


def check_subgoal(task: Task, lane: Any, steps: Any) -> int:
    """Validate the arguments of `set_subgoal` for one environment, and return the subgoal's duration."""
    _check_steps_apply(task, steps)
    check_int("lane", lane, 0, NUM_LANES - 1)
    return check_int("steps", task.settings.encode()["interval"] if steps is None else steps, 1, MAX_INTERVAL)


def _check_steps_apply(task: Task, steps: Any) -> None:
    if steps is not None and not task.settings.has_random_subgoals:  # type: ignore[attr-defined]
        raise ValueError(f"steps must be None because this ID keeps a subgoal until the next is set, got {steps!r}")


@inline
def apply_subgoal(state: Record, lane: int, steps: int) -> None:
    """Set a subgoal from values that are clipped to their ranges. An ended episode passes it to the next one."""
    subgoals.set_subgoal(state, min(max(lane, 0), NUM_LANES - 1), min(max(steps, 1), MAX_INTERVAL))
    state.has_pending_subgoal = state.status == ENDED


def _broadcast_ints(name: str, values: Any, mask: np.ndarray, low: int, high: int) -> np.ndarray:
    """Return `values` as one int64 per environment. Only those that `mask` selects must be from `low` to `high`."""
    array, expected = np.asarray(values), f"{name} must be an integer from {low} to {high:,}"
    if array.shape not in ((), mask.shape) or array.dtype.kind not in "iu":
        raise ValueError(f"{expected} or an array of {len(mask)} of them, got {array.dtype} of shape {array.shape}")
    array = np.broadcast_to(array, mask.shape)
    if (invalid := mask & ((array < low) | (array > high))).any():
        raise ValueError(f"{expected}, got {array[invalid.argmax()]} for environment {invalid.argmax()}")
    return array.astype(np.int64)


@cache
def _compile_set_subgoals(state_dtype: np.dtype) -> Kernel:
    def set_masked_subgoals(states: np.ndarray, lanes: np.ndarray, steps: np.ndarray, mask: np.ndarray) -> None:
        for i in range(len(states)):
            if mask[i]:
                apply_subgoal(states[i], lanes[i], steps[i])

    return Kernel(set_masked_subgoals, ArraySpec(state_dtype), _INTS, _INTS, _BOOLS)
