"""The parts of an RL Zoo recipe that the compiled DQN and PPO read in the same way."""

import ast
import math
import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from gym_asteroid_dodge.core.checks import check_number
from gym_asteroid_dodge.registration import IDS
from gym_asteroid_dodge.storage.files import StrictModel
from gym_asteroid_dodge.storage.recipe import parse_entries

# Keys of `Job.hyperparams` that are not hyperparameters. They record `--fast`, and the joint training of a worker.
JOB_FLAGS = FAST_FLAG, JOINT_FLAG = "fast", "joint"

_TRAINING_PREFIX = "gym_asteroid_dodge.training."
MAX_SIZE = 65_536
Fraction = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1, le=2**40)]
Size = Annotated[int, Field(ge=1, le=MAX_SIZE)]
LayerSizes = Annotated[list[Annotated[int, Field(ge=1, le=4_096)]], Field(max_length=16)]


def remove_job_flags(hyperparams: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in hyperparams.items() if name not in JOB_FLAGS}


def select_training_settings(settings: dict[str, Any], env_id: str, env_kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return the `settings` of a `Practice` callback, except those that the user has chosen in `env_kwargs`."""
    return {name: value for name, value in settings.items() if name not in env_kwargs or name in IDS[env_id].kwargs}


def is_linear_schedule(value: Any) -> bool:
    """Return whether `value` is an RL Zoo schedule such as "lin_0.003", which decays linearly to 0."""
    return bool(re.fullmatch(r"lin_\d*\.?\d+(e-?\d+)?", str(value)))


def parse_python_literal(value: Any) -> Any:
    """Parse a string such as "dict(copies=10)" without evaluating it. Non-literal parts remain strings."""
    if not isinstance(value, str):
        return value or {}
    try:
        return _convert_node(ast.parse(value, mode="eval").body)
    except SyntaxError:
        raise ValueError(f"expected a Python expression, got {value!r}") from None


def _convert_node(node: ast.expr) -> Any:
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict" and not node.args:
        return {keyword.arg: _convert_node(keyword.value) for keyword in node.keywords}
    try:
        return ast.literal_eval(node)
    except ValueError:
        return ast.unparse(node)


def index_entries(value: Any) -> dict[str, Any]:
    """Map each wrapper or callback in `value`, by its name in the `training` package, to its keyword arguments."""
    kwargs_by_name = {}
    for entry in parse_entries(value):
        if not str(entry.target).startswith(_TRAINING_PREFIX):
            raise ValueError(f"{entry.target} does not begin with {_TRAINING_PREFIX}")
        name = str(entry.target).removeprefix(_TRAINING_PREFIX)
        if name in kwargs_by_name:
            raise ValueError(f"{name} is listed more than once")
        kwargs_by_name[name] = entry.kwargs
    return kwargs_by_name


def _check_schedule(value: Any) -> Any:
    return value if is_linear_schedule(value) else check_number("a constant", value, 0, 1e6)


Schedule = Annotated[float | str, BeforeValidator(_check_schedule)]


def get_schedule_range(schedule: float | str) -> tuple[float, float]:
    """Return the initial and the final value of a `Schedule`."""
    return (float(schedule.removeprefix("lin_")), 0.0) if isinstance(schedule, str) else (schedule, schedule)


class _NativeBatchKwargs(StrictModel):
    games_per_env: Size = 1


class _CapRewardKwargs(StrictModel):
    max_reward: float = 0


class CheckpointKwargs(StrictModel):
    by: str = "reward"
    every: Count = 5_000
    episodes: Count = 20
    max_games: Count | None = None


class _Wrappers(StrictModel):
    native_batch: _NativeBatchKwargs = _NativeBatchKwargs()
    CapReward: _CapRewardKwargs | None = None


class ZooSettings(StrictModel):
    """The base class of the settings of an algorithm that reimplements SB3's."""

    n_envs: Size = 1
    vec_env_wrapper: Annotated[_Wrappers, BeforeValidator(index_entries)] = _Wrappers()

    @model_validator(mode="after")
    def _check_num_envs(self) -> Self:
        if self.num_envs > MAX_SIZE:
            raise ValueError(f"n_envs times games_per_env must be at most {MAX_SIZE:,}, got {self.num_envs:,}")
        return self

    @property
    def num_envs(self) -> int:
        return self.n_envs * (self.vec_env_wrapper.native_batch.games_per_env if self.n_envs > 1 else 1)

    @property
    def max_reward(self) -> float:
        clipping = self.vec_env_wrapper.CapReward
        return clipping.max_reward if clipping else math.inf

    @property
    def checkpoint_kwargs(self) -> CheckpointKwargs:
        """The keyword arguments of the recipe's `BestCheckpoint` or `JointTraining` callback."""
        raise NotImplementedError

    @property
    def by(self) -> str:
        return self.checkpoint_kwargs.by

    @property
    def episodes(self) -> int:
        return self.checkpoint_kwargs.episodes

    @property
    def max_episodes(self) -> float:
        """The budget of training episodes."""
        return self.checkpoint_kwargs.max_games or math.inf

    def get_next_validation_step(self, steps: int, total_steps: int) -> int:
        eval_freq = self.checkpoint_kwargs.every
        return min((steps // eval_freq + 1) * eval_freq, total_steps)
