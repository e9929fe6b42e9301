"""The interface between an algorithm and the `training` package."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from gym_asteroid_dodge.core.game import Task
from gym_asteroid_dodge.core.settings import Settings
from gym_asteroid_dodge.storage.files import StrictModel
from gym_asteroid_dodge.storage.runs import Job, Run
from gym_asteroid_dodge.storage.weights import Policy

MAX_STEPS = 2**62


class Checkpoint(NamedTuple):
    """A copy of the policy, and the amount of training that produced it."""

    policy: Policy
    steps: int  # decisions, the unit of `Job.steps`
    env_steps: int  # more than `steps` with action repeat or a worker
    episode_count: int
    worker: Any = None  # a manager's greedy worker
    env_settings: Settings | None = None  # those of the training environments, if they differ from the task's


def check_vector_observations(task: Task) -> None:
    if task.view.parts or len(task.view.box.shape) > 1:
        raise ValueError(f"expected vector observations, got the {task.view.name} view")


@dataclass(frozen=True)
class CompiledAlgorithm:
    """An entry of `COMPILED_ALGORITHMS`.

    Attributes:
        settings_class: Validates a recipe. An instance has the attributes `by` (the selection metric) and `episodes`
            (the number of validation episodes).
        check_task: `check_task(task, settings)` raises `ValueError` if the algorithm cannot train on `task`.
        iter_checkpoints: `iter_checkpoints(job, task, settings, worker_run)` compiles and yields the untrained policy,
            then trains and yields each policy to validate.
        reimplements_sb3: If True, the algorithm runs RL Zoo's recipes of the same name when `--fast` is given. If
            False, it has its own recipes.
        max_steps: The upper bound of `Job.steps`.
    """

    settings_class: type[StrictModel]
    check_task: Callable[[Task, Any], None]
    iter_checkpoints: Callable[[Job, Task, Any, Run | None], Iterator[Checkpoint]]
    reimplements_sb3: bool = False
    max_steps: int = MAX_STEPS
