"""The environment definition (`Game`), and one configuration of it (`Task`)."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np

from gym_asteroid_dodge.core.checks import check_choice, check_keywords, to_builtin
from gym_asteroid_dodge.core.compiling import Record
from gym_asteroid_dodge.core.settings import HEADER_FIELDS, Settings, get_settings_dtype
from gym_asteroid_dodge.core.views import Move, RenderOverlay, View
from gym_asteroid_dodge.registration import IDS, Id, check_id, get_game

ResetFn = Callable[[Record], None]
StepFn = Callable[[Record, int], tuple[float, bool]]  # (state, action) -> (reward, terminated)


@dataclass(frozen=True, eq=False)
class Task:
    """One configuration of an environment definition: its settings, dynamics and observation function."""

    game: Game
    settings: Settings
    reset_fn: ResetFn
    step_fn: StepFn
    view: View
    action_count: int
    fixed_arguments: dict[str, Any] = field(default_factory=dict)  # the constructor arguments that cannot change
    has_worker: bool = False  # whether each action is a manager's option, which a worker executes

    @property
    def arguments(self) -> dict[str, Any]:
        """All keyword arguments that `gym.make` accepts for this task, with their values."""
        settings = self.settings.as_dict()
        return self.fixed_arguments | {name: settings[name] for name in self.settings.get_names()}

    @property
    def mask_offset(self) -> int | None:
        """The offset of the action mask in the observation, or None if actions are not masked."""
        return self.view.mask_at if self.has_worker and self.arguments["mask"] else None

    @property
    def settings_class(self) -> Any:
        return type(self.settings)

    @property
    def state_dtype(self) -> np.dtype:
        return _get_state_dtype(self.game, self.settings_class)

    def make_view(self, name: str | None = None, **params: Any) -> View:
        """Return the view `name`, by default the task's. For the task's view, omitted `params` keep their values."""
        if name not in (None, self.view.name):
            return self.game.make_view(str(name), **params)
        return self.game.make_view(self.view.name, **self.view.arguments | params) if params else self.view


@cache
def _get_state_dtype(game: Game, settings_class: Any) -> np.dtype:
    return np.dtype([*HEADER_FIELDS, *game.state, ("settings", get_settings_dtype(settings_class))], align=True)


class Measure(NamedTuple):
    """A metric that an evaluation reports for each episode.

    Args:
        heading: The column heading in tables.
        dtype: The type of its values.
        style: The format specification of its mean in tables.
        per_step: Whether to divide it by the episode length.
        failure: Whether it flags a failure. Summaries then also report the number of steps per failure.
        needs: "every step" or "a subgoal" omits the metric where those are not observable, as on a manager's ID.

    Examples:
        >>> from gym_asteroid_dodge.core import Measure
        >>> measures = {"found": Measure("Found the coin", bool, ".0%")}
    """

    heading: str
    dtype: type = float
    style: str = ",.1f"
    per_step: bool = False
    failure: bool = False
    needs: Literal["nothing", "every step", "a subgoal"] = "nothing"


COMMON_METRICS = {"length": Measure("Length", np.int64, ",.0f"), "reward": Measure("Reward", float, ".2f")}


class TaskVariant(NamedTuple):
    """The settings and dynamics that replace a definition's defaults in the task of one view."""

    settings: type[Settings]
    reset_fn: ResetFn
    step_fn: StepFn


class OptionFunctions(NamedTuple):
    """The inline functions of an option: the environment steps with which a worker executes one manager action."""

    # (state, manager settings, action) -> the action executed after masking
    start_option: Callable[[Record, Record, int], int]
    # (state, reward, terminated, step index within the option) -> the step's share of the manager's reward
    accumulate_reward: Callable[[Record, float, bool, int], float]
    # (state) -> whether the manager acts next. The end of an episode is signaled by the status ENDED instead.
    is_option_done: Callable[[Record], bool]


class Hierarchy(NamedTuple):
    """The functions through which agents and trainers use an environment's manager tasks."""

    make_task: Callable[..., Task]  # (game, **arguments of a manager's ID, except `worker`)
    load_worker: Callable[[Task, Any], Any]  # (manager task, `worker` argument)
    # (engine, callback): `callback(engine, indices)` returns new subgoals for the environments whose subgoal expired
    renew_subgoals: Callable[..., None]
    option: OptionFunctions
    apply_subgoal: Callable[[Record, int, int], None]  # (state, lane, steps), an inline function that clips both
    check_subgoal: Callable[[Task, Any, Any], int]  # (task, lane, steps or None) -> the duration; raises `ValueError`


@dataclass(frozen=True, eq=False)
class Game:
    """An environment definition: its dynamics, observation functions, IDs and metrics.

    `begin`, `advance`, `count`, `read` and the observation functions are decorated with `@inline`, and receive the
    record of one environment. It has the fields in `state`, plus `settings`, `seed`, `episode` and `steps`, which the
    engine maintains. `register_game` has a complete example.

    Args:
        ids: The environment IDs. The first is the default.
        state: The state fields, as for a structured NumPy dtype.
        begin: The reset function. `begin(state)` must set every state field.
        advance: The step function. `advance(state, action)` returns `(reward, terminated)`.
        views: `View` factories by name, whose keyword arguments are the view's options. The first is the default.
        settings: The `Settings` subclass that declares the settings.
        actions: The number of discrete actions.
        variations: Other settings and dynamics for the tasks of particular views, by view name.
        info: The name of an integer state field to report in `info`.
        measures: The metrics that `evaluate` reports in addition to length and reward.
        count: The metric update. `count(metrics, state, subgoal)` sets `metrics.NAME` after each evaluation step.
        score: The name of the metric by which agents are compared.
        read: The observation decoder. `read(state, observation)` inverts the default view, and returns whether
            `observation` is valid. With it, an agent accepts default observations and computes its own view from them.
        scripted: Scripted agents by name, each a factory of a `View` whose first value is the action.
        hierarchy: The functions of the manager tasks, if there are any.
        lineup: The default agents of `asteroid-dodge evaluate`.
        paper: Published results, as a summary for each agent name.
        save: `save(state)` returns the state fields as a JSON-serializable dictionary.
        restore: `restore(state, values, settings)` writes saved `values` to `state`, and rejects invalid ones.
        draw: `draw(state, phase, overlay)` returns a pygame surface, at the fraction `phase` of the last step.
        draw_text: `draw_text(state, overlay)` returns a text rendering.
        draw_view: `draw_view(view, observation, settings)` returns an image and a caption for `--explain`, or None.
        steps_per_second: The playback speed in a window or a video.

    Examples:
        >>> from gym_asteroid_dodge.breakout.game import GAME
        >>> list(GAME.views), GAME.score
        (['state', 'grid', 'features', 'pixels'], 'score')
    """

    ids: Mapping[str, Id]
    state: Sequence[tuple[Any, ...]]
    begin: ResetFn
    advance: StepFn
    views: Mapping[str, Callable[..., View]]
    settings: type[Settings] = Settings
    actions: int = len(Move)
    variations: Mapping[str, TaskVariant] = field(default_factory=dict)
    info: str | None = None

    measures: Mapping[str, Measure] = field(default_factory=dict)
    count: Callable[[Record, Record, int], None] | None = None
    score: str = "reward"

    read: Callable[[Record, np.ndarray], bool] | None = None
    scripted: Mapping[str, Callable[..., View]] = field(default_factory=dict)
    hierarchy: Hierarchy | None = None
    lineup: Sequence[str] = ()
    paper: Mapping[str, Mapping[str, float]] = field(default_factory=dict)

    save: Callable[[np.void], dict[str, Any]] | None = None
    restore: Callable[[np.void, dict[str, Any], Any], None] | None = None

    draw: Callable[[np.void, float, RenderOverlay | None], Any] | None = None
    draw_text: Callable[[np.void, RenderOverlay | None], str] | None = None
    draw_view: Callable[[View, np.ndarray, Any], Any] | None = None
    steps_per_second: int = 15

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle and copy by reference, so that a definition keeps its identity."""
        return get_game, (self.default_id,)

    @property
    def default_id(self) -> str:
        return next(iter(self.ids))

    @property
    def default_view_name(self) -> str:
        return next(iter(self.views))

    @property
    def all_metrics(self) -> dict[str, Measure]:
        return {**COMMON_METRICS, **self.measures}

    @property
    def metadata(self) -> dict[str, Any]:
        """A new Gymnasium `metadata` dictionary."""
        render_modes = ["human", "rgb_array"] if self.draw else []
        if self.draw_text:
            render_modes.append("ansi")
        return {"render_modes": render_modes, "render_fps": self.steps_per_second}

    def make_view(self, name: str, **params: Any) -> View:
        """Call the view factory `name`, and record its name and arguments in the result."""
        factory = self.views[check_choice("view name", name, self.views)]
        defaults = get_view_defaults(factory)
        check_keywords(params, defaults)
        return replace(factory(**params), name=name, arguments=defaults | to_builtin(params))

    def make_task(self, task: str | None = None, **arguments: Any) -> Task:
        """Return the task of the view named `task`. `arguments` holds settings and view parameters."""
        name = self.default_view_name if task is None else check_choice("task", task, self.views)
        self._check_task_keywords(name, arguments)
        settings_class, reset_fn, step_fn = self._get_variant(name)
        setting_names = settings_class.get_names()
        settings = settings_class(**{key: arguments.pop(key) for key in setting_names if key in arguments})
        view = self.make_view(name, **arguments)
        view_params = {key: value for key, value in view.arguments.items() if key not in setting_names}
        return Task(self, settings, reset_fn, step_fn, view, self.actions, {"task": name, **view_params})

    def list_keywords(self, task: str) -> list[str]:
        """Return the names of the settings and view parameters that `make_task(task, ...)` accepts."""
        setting_names = self._get_variant(task).settings.get_names()
        return list(dict.fromkeys([*setting_names, *get_view_defaults(self.views[task])]))

    def get_base_settings(self, settings: Settings) -> dict[str, Any]:
        """Return the values in a task's `settings` that `Game.settings` declares, in JSON-serializable form."""
        values = settings.as_dict()
        return {name: values[name] for name in self.settings.get_names()}

    def _get_variant(self, task: str) -> TaskVariant:
        return self.variations.get(task) or TaskVariant(self.settings, self.begin, self.advance)

    def _check_task_keywords(self, task: str, arguments: Mapping[str, Any]) -> None:
        """Raise `TypeError` for an argument that `task` does not accept, and name any tasks that do."""
        keywords = self.list_keywords(task)
        for keyword in arguments.keys() - keywords:
            if other_tasks := [repr(name) for name in self.views if keyword in self.list_keywords(name)]:
                raise TypeError(
                    f"got an unexpected keyword argument {keyword!r} for task={task!r}; "
                    f"it applies only if task is one of {', '.join(other_tasks)}"
                )
        check_keywords(arguments, keywords)


_resolve_name = cache(pkgutil.resolve_name)


def lazy_import(reference: str) -> Callable[..., Any]:
    """Return a proxy that imports the function "module:name" on its first call, because its module is slow to load."""
    return lambda *args: _resolve_name(reference)(*args)


def make_task(env_id: str, env_kwargs: Mapping[str, Any] | None = None) -> Task:
    """Return the task that `gym.make(env_id, **env_kwargs)` runs."""
    game, entry = get_game(env_id), IDS[check_id(env_id)]
    arguments = entry.kwargs | dict(env_kwargs or {})
    return game.hierarchy.make_task(game, **arguments) if entry.worker else game.make_task(**arguments)


def drop_unused_settings(env_id: str, env_kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Return stored `env_kwargs` without the settings that their task ignores, which version 0.2 accepted."""
    task = (IDS[env_id].kwargs | dict(env_kwargs)).get("task")
    variant = get_game(env_id).variations.get(str(task))
    unused = variant.settings.unused if variant else ()
    return {name: value for name, value in env_kwargs.items() if name not in unused}


@cache
def get_view_defaults(view_factory: Callable[..., View]) -> dict[str, Any]:
    """Return the default of each parameter of `view_factory`, by name."""
    return {name: parameter.default for name, parameter in inspect.signature(view_factory).parameters.items()}
