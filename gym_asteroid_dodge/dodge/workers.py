"""Loading a manager's frozen worker: a bundled one, a checkpoint, or any object with `predict`."""

import os
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_asteroid_dodge.core.checks import check_actions
from gym_asteroid_dodge.core.engine import Engine
from gym_asteroid_dodge.core.game import Task, get_view_defaults, make_task
from gym_asteroid_dodge.core.views import Move, View
from gym_asteroid_dodge.dodge import subgoals
from gym_asteroid_dodge.registration import IDS, WORKER_PIPELINE_FACTORIES
from gym_asteroid_dodge.storage.runs import Run
from gym_asteroid_dodge.storage.sources import ZOO, SourceKind, parse_source
from gym_asteroid_dodge.storage.weights import EMBEDDED_PREFIX, Policy, load_embedded_policy, load_policy

_REWARD_OBSERVERS = {
    subgoals.step_reach_worker: subgoals.observe_reach_reward,
    subgoals.step_survival_worker: subgoals.observe_survival_reward,
}
_MAX_LABEL_LENGTH = 200  # an embedded weights file is too long for an error message
_GOAL_ADVICE = "; for a goal-conditioned worker, pass worker_observation='goal'"

type Shape = tuple[int, ...] | dict[str, Shape]  # a dictionary for a Dict observation


@dataclass
class ExternalPolicy:
    """Adapts a user's model, whose `predict` takes a batch of observations, to the interface of a `Policy`."""

    model: Any
    view: View | None = None  # splits each observation into a dictionary, if its space is a Dict
    pipeline: Any = None  # the preprocessing that `model` was trained with

    @property
    def input_shape(self) -> Shape | None:
        """The observation shape, or None if `model` does not declare it."""
        return _get_space_shape(getattr(self.model, "observation_space", None))

    @property
    def actions(self) -> int | None:
        """The number of actions, or None if `model` does not declare it."""
        return getattr(getattr(self.model, "action_space", None), "n", None)

    def preprocess(self, observations: np.ndarray) -> Any:
        """Return the input of `model` for a batch of `observations`."""
        inputs = self.view.split(observations) if self.view else observations
        return self.pipeline(inputs) if self.pipeline else inputs

    def act(self, observations: Any) -> np.ndarray:
        result = self.model.predict(self.preprocess(observations), deterministic=True)
        actions = result[0] if isinstance(result, tuple) else result
        return check_actions(np.ravel(actions), len(observations), len(Move), "the worker's actions")


@dataclass(eq=False)
class Worker:
    """A low-level policy and its observation function."""

    policy: Any  # its `act` maps a batch of observations to actions
    view: View
    transform: Callable[[np.ndarray], Any] | None = None  # a user's function of the observations of `view`
    run: Run | None = None  # the run that `policy` was loaded from
    source: Any = None  # the environment's `worker` argument

    def make_observer(self, engine: Engine) -> Callable[[], np.ndarray]:
        """Return `observe` bound to `engine`, with less overhead per call."""
        return partial(self.observe, engine) if self.transform else engine.make_observer(self.view)

    def observe(self, engine: Engine) -> np.ndarray:
        """Return the policy's input for each environment of `engine`."""
        observations = engine.observe(self.view)
        if self.transform is None:
            return observations
        features = np.asarray(self.transform(observations))
        if features.shape[:1] != (len(engine),):
            raise ValueError(
                f"worker_observation must return a row for each of {len(engine)} environments, "
                f"got shape {features.shape}"
            )
        return features

    def make_reward_view(self) -> View:
        """Return a view of the last step's reward in the worker's training task, and of whether it was a collision."""
        task = self.run and _make_training_task(self.run)
        if not task or task.step_fn not in _REWARD_OBSERVERS:
            raise ValueError("joint training requires a stored worker that was trained on a worker ID")
        params = {"subgoal_bonus": getattr(task.settings, "subgoal_bonus", 0.0)}
        return View(_REWARD_OBSERVERS[task.step_fn], spaces.Box(-np.inf, np.inf, (2,), np.float64), params)


def load_worker(task: Task, source: Any) -> Worker:
    """Load the worker `source`, or the bundled one if it is None. Raise if it does not fit the manager's `task`."""
    if isinstance(source, Worker):
        return source
    worker_observation = task.fixed_arguments["worker_observation"]
    policy, run = _resolve_policy(_find_bundled_worker(worker_observation) if source is None else source)
    label = f"worker {run.directory if run else _format_source(source)}"
    shape: Shape
    if callable(worker_observation):
        worker = Worker(policy, task.game.make_view("full"), worker_observation, run)
        shape, input_name = _infer_observation_shape(worker, task), "the output of worker_observation"
    else:
        worker = Worker(policy, _make_worker_view(task, worker_observation, run), None, run)
        shape, input_name = worker.view.box.shape, f"worker_observation={worker_observation!r}"
        if isinstance(policy, ExternalPolicy):
            policy.view, policy.pipeline = worker.view, _make_pipeline(policy.model)
            if policy.pipeline and policy.pipeline.takes_dict != bool(worker.view.parts):
                advice = _GOAL_ADVICE if policy.pipeline.takes_dict else ""
                raise ValueError(f"the wrappers of {label} do not take the observations of {input_name}{advice}")
            shape = _get_row_shape(policy.preprocess(worker.view.box.low[None]))

    if policy.input_shape not in (None, shape):
        goal_view = task.game.make_view("goal")
        has_goal_shape = policy.input_shape in (goal_view.box.shape, _get_space_shape(goal_view.space))
        advice = _GOAL_ADVICE if has_goal_shape and worker.view.name != "goal" else ""
        raise ValueError(
            f"{label} takes observations of shape {policy.input_shape}, but {input_name} has shape {shape}{advice}"
        )
    if (frame_count := getattr(policy, "frames", 1)) > 1:
        raise ValueError(f"{label} must not stack frames, got a stack of {frame_count}")
    if policy.actions not in (None, len(Move)):
        raise ValueError(f"{label} must have {len(Move)} actions, got {policy.actions}")
    if run and not worker.transform and _make_training_task(run).view.options != worker.view.options:
        raise ValueError(f"{label} was trained with different observation parameters than {input_name} has")
    return worker


def _find_bundled_worker(worker_observation: Any) -> Path:
    for entry in IDS.values():
        if entry.worker and entry.kwargs["worker_observation"] == worker_observation:
            return next(ZOO.glob(f"*/{entry.worker}_1"))
    raise ValueError(f"there is no bundled worker for worker_observation={worker_observation!r}; pass worker too")


def _resolve_policy(source: Any) -> tuple[Policy | ExternalPolicy, Run | None]:
    """Return the policy of `source`, and its run if it has one. For a hierarchy, these are its worker's."""
    if isinstance(source, Policy):
        return source, None
    if isinstance(source, str) and source.startswith(EMBEDDED_PREFIX):
        return load_embedded_policy(source), None
    if isinstance(source, (str, os.PathLike)):
        parsed = parse_source(source)
        if parsed.kind is SourceKind.WEIGHTS:
            return load_policy(parsed.path), None
        source = Run.open(parsed.resolve_directory())
    run = getattr(source, "run", source)  # an agent from `load_agent` has the attribute
    if isinstance(run, Run):
        run = run.worker or run
        return run.load_policy(), run
    if not callable(getattr(source, "predict", None)):
        raise TypeError(f"worker must be a path or have a predict method, got {type(source).__name__}")
    return ExternalPolicy(source), None


def _make_pipeline(model: Any) -> Callable[[np.ndarray], Any] | None:
    """Return the preprocessing of `model`'s training environment, if its library has a registered factory."""
    for cls in type(model).__mro__:
        factory_name = WORKER_PIPELINE_FACTORIES.get(cls.__module__.partition(".")[0])
        if factory_name and hasattr(model, "get_env"):
            return pkgutil.resolve_name(factory_name)(model)
    return None


def _make_worker_view(task: Task, name: str, run: Run | None) -> View:
    """Return the view `name`, with the parameters of `task`, or else those that `run` was trained with."""
    params: dict[str, Any] = {}
    if run and (training_view := _make_training_task(run).view).name == name:
        params |= training_view.arguments
    param_names = get_view_defaults(task.game.views[name])
    params |= {key: value for key, value in task.fixed_arguments.items() if key in param_names}
    return task.game.make_view(name, **params)


def _make_training_task(run: Run) -> Task:
    return make_task(run.manifest.job.env_id, run.manifest.job.env_kwargs)


def _infer_observation_shape(worker: Worker, task: Task) -> tuple[int, ...]:
    """Return the output shape of `worker.transform`, by calling it on an initial observation."""
    engine = Engine(task)
    engine.reset(np.array([True]), engine.allocate_outputs()[0])
    return worker.observe(engine).shape[1:]


def _get_space_shape(space: Any) -> Any:
    """Return the `Shape` of `space`, or None if it has none."""
    if isinstance(space, spaces.Dict):
        return {key: _get_space_shape(subspace) for key, subspace in space.items()}
    return getattr(space, "shape", None)


def _get_row_shape(batch: Any) -> Shape:
    if isinstance(batch, dict):
        return {key: _get_row_shape(values) for key, values in batch.items()}
    return np.shape(batch)[1:]


def _format_source(source: Any) -> str:
    return str(source)[:_MAX_LABEL_LENGTH] if isinstance(source, (str, os.PathLike)) else type(source).__name__
