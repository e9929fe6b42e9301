"""Agent manifests and run directories."""

import json
import sys
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import yaml
from pydantic import AfterValidator, Field

from gym_asteroid_dodge import __version__
from gym_asteroid_dodge.core.game import drop_unused_settings, make_task
from gym_asteroid_dodge.registration import IDS, check_id
from gym_asteroid_dodge.storage.files import StrictModel, copy_file, read_bytes_limited, validate_model, write_text
from gym_asteroid_dodge.storage.weights import WEIGHTS, Policy, embed_weights, load_policy

MANIFEST = "manifest.json"
BEST_MODEL = "best_model.zip"
CURVE = "evaluations.npz"
VALIDATION_CURVE = "validation.npz"  # replaces CURVE in a run where RL Zoo's own evaluation writes that file
STATISTICS = "vecnormalize.pkl"  # in the directory of RL Zoo's configuration files
WORKER = "worker"
MASKABLE_PPO = "maskable_ppo"  # has an SB3 zip, but is not one of RL Zoo's algorithms
FORMAT = 4
_OPTIONAL_LIBRARIES = ("torch", "stable_baselines3", "rl_zoo3", "jax", "optax")
_get_version = cache(metadata.version)


class Job(StrictModel):
    """The inputs that determine the result of training one component."""

    algo: str = Field(pattern=r"^[a-z][a-z0-9_-]*$")
    env_id: Annotated[str, AfterValidator(check_id)]
    env_kwargs: dict[str, Any]
    hyperparams: dict[str, Any]
    seed: int
    steps: int
    worker: str | None = None  # the SHA-256 of the initial weights of a manager's worker
    start: str | None = None  # the SHA-256 of the zip that training resumed from
    code: str | None = None  # the version of the training code; absent in format 1


class TrainingInfo(StrictModel):
    """The progress and provenance of a training run."""

    finished: bool
    steps: int
    best_step: int
    seconds: float  # CPU time, excluding validation
    command: str
    versions: dict[str, str]


class Manifest(StrictModel):
    """Describes a trained agent, whose weights are in the same directory. A manager's worker is in `worker/`."""

    format: int = FORMAT
    job: Job
    training: TrainingInfo
    sha256: str  # of the weights file


class ScriptedManifest(StrictModel):
    """Describes a scripted agent, which has no weights."""

    format: int = FORMAT
    scripted: str
    settings: dict[str, Any]


def read_manifest(directory: Path) -> Manifest | ScriptedManifest:
    """Read and validate the manifest in `directory`, migrating older formats."""
    path = directory / MANIFEST
    try:
        contents = json.loads(read_bytes_limited(path))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is corrupt: {error}") from None
    if not isinstance(contents, dict) or not isinstance(contents.get("format"), int):
        raise ValueError(f"{path} is not a gym-asteroid-dodge manifest")
    if contents["format"] > FORMAT:
        raise ValueError(f"{path} has format {contents['format']}; upgrade gym-asteroid-dodge to read it")
    if "scripted" in contents:
        return validate_model(ScriptedManifest, contents, path)
    manifest = validate_model(Manifest, contents, path)
    migrated: dict[str, Any] = {}
    if manifest.format == 1 and "--trained-agent" in manifest.training.command:  # its only record of resuming
        migrated["start"] = "unknown"
    if manifest.format <= 3:
        migrated["env_kwargs"] = drop_unused_settings(manifest.job.env_id, manifest.job.env_kwargs)
    return manifest.model_copy(update={"job": manifest.job.model_copy(update=migrated)})


def write_manifest(directory: Path, manifest: Manifest | ScriptedManifest) -> None:
    write_text(directory / MANIFEST, manifest.model_copy(update={"format": FORMAT}).model_dump_json(indent=2) + "\n")


def get_versions() -> dict[str, str]:
    """Return the versions of this package, Python, and the libraries that can affect a result."""
    imported_extras = filter(sys.modules.get, _OPTIONAL_LIBRARIES)
    libraries = {name: _get_version(name) for name in ("numpy", "numba", "gymnasium", *imported_extras)}
    return {"gym-asteroid-dodge": __version__, "python": sys.version.split()[0], **libraries}


@dataclass(frozen=True)
class Run:
    """The directory of one trained component, and its manifest."""

    directory: Path
    manifest: Manifest

    @classmethod
    def open(cls, directory: Path) -> Run:
        manifest = read_manifest(directory)
        if not isinstance(manifest, Manifest):
            raise ValueError(f"expected a trained agent in {directory}, got a scripted agent, which has no weights")
        return cls(directory, manifest)

    @property
    def worker(self) -> Run | None:
        return Run.open(self.directory / WORKER) if IDS[self.manifest.job.env_id].worker else None

    @property
    def components(self) -> list[Run]:
        """The worker's run, if there is one, and then this run, which is their training order."""
        worker = self.worker
        return [worker, self] if worker else [self]

    @property
    def checkpoint(self) -> Path | None:
        """The path of the best model's SB3 zip, or None if there is none."""
        paths = (self.directory / BEST_MODEL, self.directory / f"{self.manifest.job.env_id}.zip")
        return next((path for path in paths if path.is_file()), None)

    @property
    def statistics_path(self) -> Path | None:
        """The path of the checkpoint's pickled `VecNormalize`, or None if there is none."""
        path = self.directory / self.manifest.job.env_id / STATISTICS
        return path if self.manifest.job.hyperparams.get("normalize") and path.is_file() else None

    @property
    def curve_path(self) -> Path:
        path = self.directory / VALIDATION_CURVE
        return path if path.exists() else self.directory / CURVE

    def load_policy(self) -> Policy:
        return load_policy(self.directory / WEIGHTS, self.manifest.sha256)

    def curve(self) -> dict[str, np.ndarray]:
        """Return the columns of the validation curve, such as "score" and "paddle_steps"."""
        with np.load(self.curve_path) as arrays:
            curve = dict(arrays)
        if "paddle_steps" not in curve:  # format 1 did not count environment steps, so use their upper bound
            settings = make_task(self.manifest.job.env_id, self.manifest.job.env_kwargs).settings
            steps_per_action = settings.as_dict()["interval"] if self.worker else settings.frames_per_step
            curve["paddle_steps"] = curve["timesteps"] * steps_per_action
        return curve

    def make_zoo_config_files(self, worker: str | None = None) -> dict[str, str]:
        """Return RL Zoo's configuration files, rebuilt from the manifest because the originals contain local paths."""
        job = self.manifest.job
        env_kwargs = job.env_kwargs | ({"worker": worker} if worker else {})
        files: dict[str, dict[str, Any]] = {
            "config.yml": {**job.hyperparams, "n_timesteps": job.steps},
            "args.yml": {"algo": job.algo, "env": job.env_id, "env_kwargs": env_kwargs, "seed": job.seed},
            "env_kwargs.yml": env_kwargs,
        }
        return {name: yaml.safe_dump(contents) for name, contents in files.items()}

    def copy_to(self, directory: Path, embed_worker: bool = True) -> Run:
        """Copy the portable files to `directory`, and return the copy.

        With `embed_worker`, a manager's configuration contains its worker's weights, so `enjoy` needs no path.
        """
        env_id, worker = self.manifest.job.env_id, self.worker
        if worker:
            worker.copy_to(directory / WORKER)
        if self.checkpoint:
            copy_file(self.checkpoint, directory / f"{env_id}.zip")
            embedded_worker = embed_weights(worker.directory / WEIGHTS) if worker and embed_worker else None
            for name, text in self.make_zoo_config_files(embedded_worker).items():
                write_text(directory / env_id / name, text)
        if self.statistics_path:
            copy_file(self.statistics_path, directory / env_id / STATISTICS)
        if self.curve_path.exists():
            copy_file(self.curve_path, directory / CURVE)
        for name in (WEIGHTS, MANIFEST):  # the manifest is last, because it marks the copy as complete
            copy_file(self.directory / name, directory / name)
        return Run(directory, self.manifest)


def list_run_directories(log_directory: Path) -> list[Path]:
    """Return the finished and unfinished runs in `log_directory`, which RL Zoo names ALGO/ID_NUMBER."""
    return sorted(log_directory.glob("*/*_[0-9]*"))


def find_zoo_args_files(directory: Path) -> list[Path]:
    """Return the args.yml files in `directory`, which exist if it is an RL Zoo run on a registered ID."""
    return [path for path in directory.glob("*/args.yml") if path.parent.name in IDS]
