"""Loading and saving SB3 zips, and reading RL Zoo's run directories. Loading either can execute arbitrary code."""

import copy
import inspect
import pickle
import pickletools
import pkgutil
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import cloudpickle
import numpy as np
import yaml
from sb3_contrib import ARS, QRDQN, TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import ConstantSchedule, LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize

from gym_asteroid_dodge.core.game import drop_unused_settings
from gym_asteroid_dodge.registration import check_id
from gym_asteroid_dodge.sb3.private import make_blank_model
from gym_asteroid_dodge.sb3.wrapper_stack import NormalizeFactory, WrapperFactory, WrapperStack, is_passive
from gym_asteroid_dodge.storage import sb3_zip
from gym_asteroid_dodge.storage.files import atomic_write
from gym_asteroid_dodge.storage.recipe import parse_entries
from gym_asteroid_dodge.storage.runs import BEST_MODEL, MASKABLE_PPO, STATISTICS, WORKER, Run, find_zoo_args_files


class SB3Algorithm(NamedTuple):
    model_class: type[BaseAlgorithm]
    marker: str  # a string in its zips' `data` member, which the zips of the later entries of `ALGORITHMS` lack


# The keys are RL Zoo's names. Its own table is not used, because importing RL Zoo patches `TimeLimit` globally.
ALGORITHMS = {
    "qrdqn": SB3Algorithm(QRDQN, '"n_quantiles"'),
    "dqn": SB3Algorithm(DQN, '"exploration_fraction"'),
    "ars": SB3Algorithm(ARS, '"n_delta"'),
    "trpo": SB3Algorithm(TRPO, '"cg_max_steps"'),
    "ppo_lstm": SB3Algorithm(RecurrentPPO, "sb3_contrib.common.recurrent"),
    MASKABLE_PPO: SB3Algorithm(MaskablePPO, "sb3_contrib.common.maskable"),
    "ppo": SB3Algorithm(PPO, '"target_kl"'),
    "a2c": SB3Algorithm(A2C, '"vf_coef"'),
}
# Maps each model attribute that can be a schedule to the attribute with the function that SB3 calls.
SCHEDULE_ATTRIBUTES = {
    "learning_rate": "lr_schedule",
    "clip_range": "clip_range",
    "clip_range_vf": "clip_range_vf",
    "delta_std_schedule": "delta_std_schedule",
}
RL_ZOO_SCHEDULE = "rl_zoo3.utils.SimpleLinearSchedule"
NORMALIZED_ATTRIBUTE = "trained_on_normalised_observations"  # set on a model by `mark_normalization`
_LOAD_DEFAULTS: dict[str, Any] = {"seed": None, "verbose": 0, "device": "cpu"}
_ENV_ATTRIBUTES = {"observation_space", "action_space", "n_envs", NORMALIZED_ATTRIBUTE}


def get_algorithm_name(model: BaseAlgorithm) -> str:
    for base_class in type(model).__mro__:
        for name, algorithm in ALGORITHMS.items():
            if algorithm.model_class is base_class:
                return name
    raise ValueError(f"the model's algorithm must be one of {', '.join(ALGORITHMS)}, got {type(model).__name__}")


def make_linear_schedule(initial_value: float) -> LinearSchedule:
    """Return RL Zoo's `lin_` schedule, clamped at 0 in case the last rollout overshoots the step budget."""
    return LinearSchedule(initial_value, 0.0, 1.0)


def load_zip(path: Path, env: VecEnv | None = None, for_training: bool = True, **kwargs: Any) -> BaseAlgorithm:
    """Load a model of any algorithm without importing RL Zoo. `kwargs` are passed to SB3's `load`.

    If `for_training` is False, a user-defined schedule or buffer is not unpickled, and the algorithm's default is used.
    """
    data = sb3_zip.read_member(path, "data").decode()
    model_class = next((each.model_class for each in ALGORITHMS.values() if each.marker in data), None)
    if model_class is None:
        raise ValueError(f"{path} must be an SB3 zip of one of {', '.join(ALGORITHMS)}")
    custom_objects: dict[str, Any] = {"lr_schedule": None}  # SB3 recomputes it from `learning_rate`
    custom_objects |= kwargs.pop("custom_objects", None) or {}
    defaults = {name: parameter.default for name, parameter in inspect.signature(model_class).parameters.items()}
    defaults["delta_std_schedule"] = ConstantSchedule(defaults.get("delta_std", 0))
    for name, attribute in sb3_zip.read_attributes(path).items():
        if name in custom_objects or not (pickled := sb3_zip.extract_pickle(attribute)):
            continue
        if name in kwargs:
            custom_objects[name] = kwargs[name]
        elif RL_ZOO_SCHEDULE in sb3_zip.list_imports(pickled):
            (initial_value,) = (value for opcode, value, _ in pickletools.genops(pickled) if opcode.name == "BINFLOAT")
            custom_objects[name] = make_linear_schedule(cast(float, initial_value))
        elif not (for_training or name in sb3_zip.REQUIRED_ATTRIBUTES or sb3_zip.is_portable(pickled)):
            custom_objects[name] = defaults.get(name)
        elif sb3_zip.has_bytecode(pickled) and not is_from_this_python(path):
            raise ValueError(
                f"{name} in {path} contains bytecode of another Python version, which would crash this interpreter; "
                f"load it with custom_objects={{{name!r}: ...}}"
            )
    # A buffer's class and keyword arguments are dropped together. Hindsight replay is dropped if it has no `env`.
    for buffer in ("replay_buffer", "rollout_buffer"):
        keys = f"{buffer}_class", f"{buffer}_kwargs"
        lacks_env = env is None and buffer == "replay_buffer" and "HerReplayBuffer" in data
        if lacks_env or any(key in custom_objects and custom_objects[key] is None for key in keys):
            custom_objects |= {f"{buffer}_class": None, f"{buffer}_kwargs": {}}
    return model_class.load(path, env, custom_objects=custom_objects, **_LOAD_DEFAULTS | kwargs)


def is_from_this_python(path: Path) -> bool:
    return sb3_zip.read_python_version(path) == sys.version_info[:2]


def mark_normalization(model: BaseAlgorithm) -> None:
    """Record in `model`, and so in its later zips, whether it requires a `VecNormalize`. SB3 does not save that."""
    if model.env is not None:
        vars(model)[NORMALIZED_ATTRIBUTE] = getattr(model.get_vec_normalize_env(), "norm_obs", False)


def save_zip(model: BaseAlgorithm, path: Path) -> None:
    """Save `model` with exploration disabled, and without local paths, schedule functions or user attributes."""
    mark_normalization(model)
    clone = copy.copy(model)
    attributes = vars(clone)
    if "exploration_rate" in attributes:
        attributes["exploration_rate"] = 0.0
    for name in SCHEDULE_ATTRIBUTES:
        if callable(schedule := attributes.get(name)) and not sb3_zip.is_portable(cloudpickle.dumps(schedule)):
            attributes[name] = _tabulate_schedule(schedule)
    blank_model = make_blank_model(ALGORITHMS[get_algorithm_name(model)].model_class, model)
    user_attributes = attributes.keys() - vars(blank_model).keys() - _ENV_ATTRIBUTES
    with atomic_write(path) as temporary_path:
        clone.save(temporary_path, exclude=user_attributes | {"tensorboard_log", "ep_info_buffer", "lr_schedule"})


def _tabulate_schedule(schedule: Callable[[float], float]) -> Callable[..., Any]:
    """Return a piecewise linear approximation of `schedule` whose pickle contains no bytecode."""
    progress = np.linspace(0, 1, 1_001)
    return partial(np.interp, xp=progress, fp=np.array([float(schedule(point)) for point in progress]))


@dataclass(frozen=True)
class ZooRun:
    """An RL Zoo run directory and its configuration."""

    directory: Path
    env_id: str
    args: dict[str, Any]  # the command-line options, from args.yml
    config: dict[str, Any]  # the recipe, from config.yml

    @classmethod
    def open(cls, directory: Path) -> ZooRun | None:
        """Return the run in `directory`, or None if there is none."""
        for args_path in find_zoo_args_files(directory):
            try:
                args = yaml.unsafe_load(args_path.read_bytes())
                config = yaml.unsafe_load(args_path.with_name("config.yml").read_bytes())
                return cls(directory, check_id(str(args["env"])), dict(args), dict(config))
            except (yaml.YAMLError, KeyError, TypeError) as error:
                raise ValueError(f"args.yml or config.yml in {args_path.parent} is corrupt: {error}") from None
        return None

    @classmethod
    def from_run(cls, run: Run) -> ZooRun:
        """Return the configuration that RL Zoo would have written for a stored agent."""
        job = run.manifest.job
        return cls(run.directory, job.env_id, {"env_kwargs": job.env_kwargs}, job.hyperparams)

    @property
    def env_kwargs(self) -> dict[str, Any]:
        """The command's `env_kwargs`, or else the recipe's, as in RL Zoo. A worker stored in the run has priority."""
        kwargs = drop_unused_settings(self.env_id, self.args.get("env_kwargs") or self.config.get("env_kwargs") or {})
        kwargs.pop("render_mode", None)
        return kwargs | ({"worker": self.directory / WORKER} if (self.directory / WORKER).is_dir() else {})

    @property
    def checkpoint(self) -> Path:
        """The zip of the final model, which `enjoy` also loads, or else that of the best model so far."""
        for path in (self.directory / f"{self.env_id}.zip", self.directory / BEST_MODEL):
            if path.is_file():
                return path
        raise FileNotFoundError(f"{self.directory} contains neither {self.env_id}.zip nor {BEST_MODEL}")

    def import_wrappers(self, key: str) -> list[partial[Any]]:
        """Return a factory for each of the recipe's wrappers under `key`: "env_wrapper" or "vec_env_wrapper"."""
        factories = []
        for entry in parse_entries(self.config.get(key)):
            wrapper = pkgutil.resolve_name(entry.target) if isinstance(entry.target, str) else entry.target
            factories.append(partial(wrapper, **entry.kwargs))
        return factories

    def read_wrapper_stack(self, checkpoint: Path | None = None, for_training: bool = False) -> WrapperStack:
        """Return the wrapper stack of `checkpoint`. `for_training` keeps reward wrappers, and updates statistics."""
        inner_wrappers: list[WrapperFactory] = [
            factory
            for factory in self.import_wrappers("vec_env_wrapper")
            if not is_passive(factory.func.__module__, factory.func.__name__)
            or (for_training and factory.func.__name__ != "native_batch")
        ]
        stack = WrapperStack(self.env_id, self.env_kwargs, [*self.import_wrappers("env_wrapper")], [], inner_wrappers)
        outer_wrappers: list[WrapperFactory] = []
        if frame_count := self.config.get("frame_stack"):
            outer_wrappers.append(partial(VecFrameStack, n_stack=frame_count))
        if self.config.get("normalize"):
            statistics = self._load_statistics(checkpoint)
            normalize = partial(_attach_statistics, statistics) if for_training else NormalizeFactory(statistics)
            # RL Zoo normalizes before it stacks frames. Formats 2 and 3 use the same keys for the opposite order.
            if frame_count and statistics.observation_space.shape != stack.make_env(1).observation_space.shape:
                outer_wrappers.append(normalize)
            else:
                outer_wrappers.insert(0, normalize)
        return replace(stack, vec_wrappers=inner_wrappers + outer_wrappers)

    def _load_statistics(self, checkpoint: Path | None) -> VecNormalize:
        """Load the statistics that `CheckpointCallback` saved with `checkpoint`, or else the run's."""
        path = self.directory / self.env_id / STATISTICS
        if checkpoint and (match := re.fullmatch(r"(.*)_(\d+_steps)", checkpoint.stem)):
            checkpoint_statistics = checkpoint.with_name(f"{match[1]}_vecnormalize_{match[2]}.pkl")
            if checkpoint_statistics.is_file():
                path = checkpoint_statistics
        if not path.is_file():
            raise FileNotFoundError(f"the model was trained on normalized observations, but {path} is missing")
        return pickle.loads(path.read_bytes())


def _attach_statistics(statistics: VecNormalize, env: VecEnv) -> VecNormalize:
    statistics.set_venv(env)
    return statistics
