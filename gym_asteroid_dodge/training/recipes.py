"""Resolution of an agent name and overrides to training jobs, and the commands that reproduce a job."""

import hashlib
import inspect
import json
import re
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from gym_asteroid_dodge.algorithms import COMPILED_ALGORITHMS
from gym_asteroid_dodge.algorithms.base import MAX_STEPS, CompiledAlgorithm
from gym_asteroid_dodge.algorithms.dqn_rollouts import parse_worker_settings
from gym_asteroid_dodge.algorithms.zoo_settings import FAST_FLAG, is_linear_schedule
from gym_asteroid_dodge.core.checks import check_int, check_names, check_number
from gym_asteroid_dodge.core.game import Task, make_task
from gym_asteroid_dodge.hyperparams import load_config
from gym_asteroid_dodge.registration import IDS, check_id, get_game
from gym_asteroid_dodge.sb3.extra import require_train_extra
from gym_asteroid_dodge.storage.files import validate_model
from gym_asteroid_dodge.storage.recipe import has_callback, rename_entries
from gym_asteroid_dodge.storage.runs import Job, Run
from gym_asteroid_dodge.training.identity import get_code_version
from gym_asteroid_dodge.training.validation import check_selection_metric

if TYPE_CHECKING:
    from gym_asteroid_dodge.sb3.checkpoints import ZooRun

MAX_SEED = 2**32 - 1  # the limit of NumPy's global generator, which SB3 seeds

# SB3 hyperparameters, grouped by their range.
_FRACTIONS = {"gamma", "gae_lambda", "tau", "exploration_fraction", "exploration_initial_eps", "exploration_final_eps"}
_COUNTS = {"n_envs", "frame_stack", "batch_size", "buffer_size", "n_steps", "n_epochs"}
_INTERVALS = {"train_freq", "target_update_interval"}
_COEFFICIENTS = {"learning_rate", "clip_range", "ent_coef", "vf_coef", "max_grad_norm"}
_RESERVED_PARAMETERS = {"env", "seed", "device", "verbose", "tensorboard_log"}  # RL Zoo passes these to SB3 itself
_RL_ZOO_HYPERPARAMS = ("n_envs", "normalize", "frame_stack", "env_wrapper")

_DEFAULT_OPTION_VALUES = (None, "dummy", "cpu", "auto")  # of RL Zoo's `--vec-env` and `--device`
_CLI_OPTIONS = {
    "settings": "--set",
    "hyperparams": "--hyperparam",
    "manager_hyperparams": "--manager-hyperparam",
    "env_id": "--env",
}


@dataclass(frozen=True)
class TrainOverrides:
    """Overrides of an agent's recipes. In a hierarchy, `steps` and `hyperparams` apply to the worker only."""

    # The order of the fields is the order of the options in a stored command.
    steps: int | None = None
    hyperparams: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    manager_steps: int | None = None
    manager_hyperparams: dict[str, Any] = field(default_factory=dict)
    joint: bool = False
    fast: bool = False
    env_id: str | None = None


@dataclass(frozen=True)
class PlannedRun:
    """One component's job, and how to run it."""

    job: Job
    is_compiled: bool  # False if RL Zoo runs it
    hyperparam_overrides: dict[str, Any]
    command: str  # the `asteroid-dodge train` command that runs it
    config_name: str  # the file in hyperparams/ that has the recipe

    def with_worker(self, sha256: str) -> PlannedRun:
        return replace(self, job=self.job.model_copy(update={"worker": sha256}))


def get_trainable_agents() -> dict[str, list[str]]:
    """Map each agent's name to the recipes of its components, each as FILE/KEY in hyperparams/."""
    return load_config("agents")


def plan_runs(agent: str, seed: int, overrides: TrainOverrides) -> list[PlannedRun]:
    """Return the components of `agent` in training order. All of `overrides` is validated here, before any run."""
    check_names("trainable agent", [agent], get_trainable_agents())
    seed = check_int("seed", seed, 0, MAX_SEED)
    overrides = replace(overrides, env_id=overrides.env_id and check_id(overrides.env_id))
    command = _format_train_command(agent, seed, overrides)
    recipes = [_load_recipe(path, overrides.env_id) for path in get_trainable_agents()[agent]]
    if len(recipes) == 1:
        if overrides.joint or overrides.manager_steps is not None or overrides.manager_hyperparams:
            raise ValueError(f"{agent} has no manager, so joint, manager_steps and manager_hyperparams do not apply")
        return [_plan_component(recipes[0], seed, overrides, command)]

    worker, manager = recipes
    if overrides.steps and overrides.manager_steps is None:
        scaled_steps = manager.steps * check_int("steps", overrides.steps, 1) // worker.steps
        overrides = replace(overrides, manager_steps=max(scaled_steps, 1))
    if (frame_stack := overrides.hyperparams.get("frame_stack", 1)) != 1:
        raise ValueError(f"a worker cannot stack frames, so frame_stack must be 1, got {frame_stack!r}")
    if overrides.joint:
        parse_worker_settings(worker.hyperparams | overrides.hyperparams)
    # Each setting applies to the components whose environments accept it.
    worker_names, manager_names = (make_task(recipe.env_id).arguments for recipe in recipes)
    check_names("setting", overrides.settings, [*worker_names | manager_names])
    plans = []
    for recipe, names in ((worker, worker_names), (manager, manager_names)):
        settings = {name: value for name, value in overrides.settings.items() if name in names}
        plans.append(_plan_component(recipe, seed, replace(overrides, settings=settings), command))
    return plans


@dataclass(frozen=True)
class _Recipe:
    config_name: str
    algo: str
    env_id: str
    env_kwargs: dict[str, Any]
    steps: int
    hyperparams: dict[str, Any]


def _load_recipe(path: str, env_id: str | None) -> _Recipe:
    """Load the recipe at FILE/KEY in hyperparams/, for `env_id` if that is given.

    As in RL Zoo, KEY is the environment ID and FILE is the algorithm, followed by `_NAME` for an alternative recipe.
    If a recipe has an `env_id`, KEY is the algorithm instead, and the environment can be overridden.
    """
    file_name, key = path.split("/")
    hyperparams = load_config(file_name)[key]
    env_kwargs, steps = hyperparams.pop("env_kwargs", {}), int(hyperparams.pop("n_timesteps"))
    default_env_id = hyperparams.pop("env_id", None)
    if default_env_id is None:
        algo = file_name.partition("_")[0]
        if env_id:
            raise ValueError(f"env_id cannot be overridden for a {algo} recipe, which is specific to {key}")
        return _Recipe(file_name, algo, key, env_kwargs, steps, hyperparams)
    if env_id is None or env_id == default_env_id:
        return _Recipe(file_name, key, default_env_id, env_kwargs, steps, hyperparams)
    if "max_reward" in hyperparams and get_game(env_id) is not get_game(default_env_id):
        hyperparams["max_reward"] = None  # the clipping is specific to the default environment's rewards
    return _Recipe(file_name, key, env_id, {}, steps, hyperparams)


def _plan_component(recipe: _Recipe, seed: int, overrides: TrainOverrides, command: str) -> PlannedRun:
    algorithm = _select_compiled_algorithm(recipe.algo, overrides.fast)
    env_kwargs = IDS[check_id(recipe.env_id)].kwargs | recipe.env_kwargs | overrides.settings
    task = make_task(recipe.env_id, env_kwargs)
    steps, hyperparam_overrides = overrides.steps, dict(overrides.hyperparams)
    if task.has_worker:
        steps, hyperparam_overrides = overrides.manager_steps, dict(overrides.manager_hyperparams)
        if overrides.joint:
            hyperparam_overrides["callback"] = _make_joint_callbacks(recipe.hyperparams | hyperparam_overrides)
        if not env_kwargs.get("mask", True):
            hyperparam_overrides.setdefault("policy", "MlpPolicy")
    if algorithm:
        _check_compiled_hyperparams(algorithm, recipe, hyperparam_overrides, task)
    else:
        _check_sb3_hyperparams(recipe, hyperparam_overrides)
    max_steps = algorithm.max_steps if algorithm else MAX_STEPS
    flags = {FAST_FLAG: True} if overrides.fast else {}
    job = Job(
        algo=recipe.algo,
        env_id=recipe.env_id,
        env_kwargs=_to_json_types(env_kwargs),
        hyperparams=_to_json_types(recipe.hyperparams | hyperparam_overrides | flags),
        seed=seed,
        steps=recipe.steps if steps is None else check_int("steps", steps, 1, max_steps),
        code=get_code_version(recipe.env_id),
    )
    return PlannedRun(job, algorithm is not None, hyperparam_overrides, command, recipe.config_name)


def _select_compiled_algorithm(algo: str, fast: bool) -> CompiledAlgorithm | None:
    """Return the compiled algorithm that runs a recipe of `algo`, or None if RL Zoo runs it."""
    fast_algos = [name for name, algorithm in COMPILED_ALGORITHMS.items() if algorithm.reimplements_sb3]
    if fast and algo not in fast_algos:
        raise ValueError(f"--fast requires a {' or '.join(fast_algos)} recipe, got a {algo} recipe")
    return None if algo in fast_algos and not fast else COMPILED_ALGORITHMS.get(algo)


def _make_joint_callbacks(hyperparams: dict[str, Any]) -> Any:
    """Return the `callback` value of a manager's `hyperparams`, with `JointTraining` instead of `BestCheckpoint`."""
    if not (has_callback(hyperparams, "BestCheckpoint") or has_callback(hyperparams, "JointTraining")):
        raise ValueError(f"joint training needs BestCheckpoint as a manager callback, got {hyperparams['callback']}")
    return rename_entries(hyperparams["callback"], "BestCheckpoint", "JointTraining")


def _to_json_types(value: Any, **dumps_kwargs: Any) -> Any:
    """Return `value` as it is read back from a manifest, so that planned and stored jobs compare equal."""
    return json.loads(json.dumps(value, **dumps_kwargs))


def _check_compiled_hyperparams(
    algorithm: CompiledAlgorithm, recipe: _Recipe, overrides: dict[str, Any], task: Task
) -> None:
    error_prefix = f"the compiled {recipe.algo} cannot run this recipe"
    settings: Any = validate_model(algorithm.settings_class, recipe.hyperparams | overrides, error_prefix)
    # A class that several algorithms share has fields that this one ignores, and its recipe lists the others.
    if sum(other.settings_class is algorithm.settings_class for other in COMPILED_ALGORITHMS.values()) > 1:
        check_names(f"{recipe.algo} hyperparameter", overrides, recipe.hyperparams)
    try:
        algorithm.check_task(task, settings)
    except ValueError as error:
        raise ValueError(f"{error_prefix}: {error}") from None
    check_selection_metric(recipe.env_id, settings.by)


def _check_sb3_hyperparams(recipe: _Recipe, overrides: dict[str, Any]) -> None:
    if overrides.keys() - recipe.hyperparams.keys():  # otherwise, the slow import of SB3 is unnecessary
        require_train_extra()
        from gym_asteroid_dodge.sb3.checkpoints import ALGORITHMS

        signature = inspect.signature(ALGORITHMS[recipe.algo].model_class)
        parameters = [name for name in signature.parameters if name[0] != "_" and name not in _RESERVED_PARAMETERS]
        known_names = dict.fromkeys([*recipe.hyperparams, *parameters, *_RL_ZOO_HYPERPARAMS])
        check_names(f"{recipe.algo} hyperparameter", overrides, known_names)
    if "CollisionReplayBuffer" in str((recipe.hyperparams | overrides).get("replay_buffer_class")):
        check_collision_replay_steps(overrides.get("n_steps", 1))
    if recipe.algo in ("dqn", "qrdqn") and overrides.get("normalize") and overrides.get("frame_stack", 1) != 1:
        raise ValueError(f"SB3 cannot combine normalize with frame_stack in {recipe.algo}")
    for name, value in overrides.items():
        if name in _FRACTIONS:
            check_number(name, value, 0, 1)
        elif name in _COUNTS or name in _INTERVALS:
            check_int(name, value, 1)
        elif name in _COEFFICIENTS and not is_linear_schedule(value):
            check_number(name, value, 0, 1e6)


def check_collision_replay_steps(n_steps: Any) -> None:
    if n_steps != 1:
        raise ValueError(
            f"n_steps must be 1 with collision replay, got {n_steps!r}; "
            "for n-step returns, set replay_buffer_class and replay_buffer_kwargs to None"
        )


def needs_sb3_checkpoint(run: Run) -> bool:
    """Return whether `run` is from `--fast`, and has not been converted to an SB3 zip yet."""
    return run.checkpoint is None and FAST_FLAG in run.manifest.job.hyperparams


def describe_zoo_run(run: ZooRun, env_kwargs: dict[str, Any], steps: int, worker: Any) -> tuple[Job, str]:
    """Return the job of an RL Zoo `run`, and its command without local paths, for manifests and model cards."""
    args = run.args
    hyperparams = {name: value for name, value in run.config.items() if name not in ("n_timesteps", "env_kwargs")}
    # These options are not part of a recipe, but they affect the weights.
    hyperparams |= {name: args[name] for name in ("vec_env", "device") if args.get(name) not in _DEFAULT_OPTION_VALUES}
    hyperparams |= {name: value for name, value in run.env_kwargs.items() if name == "max_episode_steps"}
    initial_model = args.get("trained_agent")
    job = Job(
        algo=args["algo"],
        env_id=run.env_id,
        env_kwargs=_to_json_types(env_kwargs, default=repr),
        hyperparams=_to_json_types(hyperparams, default=repr),
        seed=args["seed"],
        steps=steps,
        worker=worker and worker.run and worker.run.manifest.sha256,
        start=_compute_checksum(Path(initial_model)) if initial_model else None,
        code=get_code_version(run.env_id),
    )
    conf_file = args.get("conf_file") or "RL_ZOO_DEFAULT"
    if conf_file.endswith((".yml", ".yaml", ".py")):
        path = PurePath(conf_file)
        conf_file = f"hyperparams/{path.name}" if path.parent.name == "hyperparams" else path.name
    worker_path = "WORKER_RUN" if "worker" in (args.get("env_kwargs") or {}) else None
    arguments = make_rl_zoo_arguments(job, conf_file, args.get("hyperparams") or {}, worker_path)
    if initial_model:
        arguments += ["--trained-agent", "EARLIER_MODEL.zip"]
    return job, join_command(["python", "-m", "rl_zoo3.train", *arguments])


def _compute_checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else "unknown"


def make_rl_zoo_arguments(job: Job, conf_file: str, overrides: dict[str, Any], worker_path: str | None) -> list[str]:
    """Return the arguments with which `python -m rl_zoo3.train` runs `job`."""
    arguments = ["--algo", job.algo, "--env", job.env_id, "--gym-packages", "gym_asteroid_dodge"]
    arguments += ["--conf-file", conf_file, "--seed", str(job.seed), "-n", str(job.steps)]
    arguments += ["--num-threads", "1", "--device", job.hyperparams.get("device", "cpu")]
    if "vec_env" in job.hyperparams:
        arguments += ["--vec-env", job.hyperparams["vec_env"]]
    registered_kwargs = IDS[job.env_id].kwargs.items()
    env_kwargs = {name: value for name, value in job.env_kwargs.items() if (name, value) not in registered_kwargs}
    if "max_episode_steps" in job.hyperparams:
        env_kwargs["max_episode_steps"] = job.hyperparams["max_episode_steps"]
    if worker_path:
        env_kwargs["worker"] = worker_path
    for option, values in (("--env-kwargs", env_kwargs), ("--hyperparams", overrides)):
        if values:  # RL Zoo evaluates each value as a Python expression
            arguments += [option, *(f"{name}:{value!r}" for name, value in values.items())]
    return arguments


def _format_train_command(agent: str, seed: int, overrides: TrainOverrides) -> str:
    arguments = ["asteroid-dodge", "train", agent, "--seed", str(seed)]
    for name, value in vars(overrides).items():
        option = _CLI_OPTIONS.get(name, "--" + name.replace("_", "-"))
        if isinstance(value, dict):
            for key, item in value.items():
                arguments += [option, f"{key}={item if isinstance(item, str) else json.dumps(item, default=repr)}"]
        elif value:
            arguments += [option] if value is True else [option, str(value)]
    return join_command([*arguments, "--out", "FOLDER"])


def join_command(arguments: list[str]) -> str:
    return " ".join(map(_quote_argument, arguments))


def _quote_argument(argument: str) -> str:
    """Quote `argument` for a shell. Double quotes are preferred: they work on Windows, and around Python strings."""
    quoted = shlex.quote(argument)
    return quoted if quoted == argument or re.search(r'["$`\\!]', argument) else f'"{argument}"'
