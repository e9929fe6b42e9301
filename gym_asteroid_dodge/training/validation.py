"""Periodic validation during training: the learning curve, checkpoint selection, and the files that store both."""

import time
from pathlib import Path
from typing import Any

import numpy as np

from gym_asteroid_dodge.core.checks import check_choice, check_int
from gym_asteroid_dodge.core.metering import pause_step_count
from gym_asteroid_dodge.core.rng import get_validation_seed
from gym_asteroid_dodge.evaluation import evaluate
from gym_asteroid_dodge.registration import get_game
from gym_asteroid_dodge.storage.files import atomic_write
from gym_asteroid_dodge.storage.runs import MANIFEST, Job, Manifest, TrainingInfo, get_versions, write_manifest
from gym_asteroid_dodge.storage.weights import WEIGHTS, Policy, save_policy


class NotStoredWarning(UserWarning):
    """A model cannot be converted to an agent, so its run has only RL Zoo's zips."""


class ValidationNote(str):
    """A progress note with a validation score. These are frequent, so a progress callback may skip some."""


def check_selection_metric(env_id: str, metric: str) -> str:
    return check_choice("by", metric, [*dict.fromkeys([*get_game(env_id).all_metrics, "score", "last"])])


class Validator:
    """Evaluates checkpoints on a run's validation seeds, and tracks which one is best by `metric`."""

    def __init__(self, env_id: str, seed: int, metric: str, episodes: int) -> None:
        self.metric = check_selection_metric(env_id, metric)
        self.episodes = check_int("episodes", episodes, 1)
        self.first_seed = get_validation_seed(env_id, seed)
        self.curve: list[dict[str, Any]] = []
        self.best_step = 0
        self._best_rank: tuple[float, ...] = ()
        self._learning_seconds = 0.0
        self.start_timer()

    def start_timer(self) -> None:
        """Count CPU time as learning time, until `stop_timer`."""
        self._start_time = time.process_time()

    def stop_timer(self) -> None:
        self._learning_seconds += time.process_time() - self._start_time

    def validate(self, agent: Any, steps: int, env_steps: int, episode_count: int, is_trained: bool = True) -> bool:
        """Add a point for `agent` to the curve, and return whether it is the best so far.

        If `is_trained` is False, the next agent replaces it as the best, whatever their scores.
        """
        with pause_step_count(self.metric == "last"):  # only then do these episodes not affect the result
            evaluation = evaluate(agent, self.episodes, self.first_seed)
        results = {"score": evaluation.episodes[agent.game.score], "last": np.array(steps), **evaluation.episodes}
        if self.metric not in results:
            raise ValueError(f"by must be a metric of {evaluation.env_id}, got {self.metric!r}")
        self.curve.append(
            {
                # The first three columns are those of SB3's `EvalCallback`, which RL Zoo's plotting scripts read.
                "timesteps": steps,
                "results": results["reward"].astype(np.float32),
                "ep_lengths": results["length"],
                "paddle_steps": env_steps,
                "games": episode_count,
                "seconds": self._learning_seconds,
                "score": results["score"].mean(),
                "conditions": evaluation.config_label,
            }
        )
        rank: tuple[float, ...] = (results[self.metric].mean(),)
        if (metric := agent.game.all_metrics.get(self.metric)) and metric.failure:
            rank = -rank[0], results["length"].mean()  # longer episodes break ties in the failure rate
        is_best = bool(rank >= self._best_rank)
        if is_best:
            self.best_step = steps
            self._best_rank = rank if is_trained else ()
        return is_best

    def format_last_score(self) -> ValidationNote:
        point = self.curve[-1]
        suffix = f" on {point['conditions']}" if point["conditions"] else ""
        return ValidationNote(f"validation score {point['score']:,.1f}{suffix}")

    def save_curve(self, path: Path) -> None:
        columns: dict[str, Any] = {name: [point[name] for point in self.curve] for name in self.curve[0]}
        with atomic_write(path) as temporary_path:
            np.savez_compressed(temporary_path, **columns)

    def save_best(self, directory: Path, job: Job, policy: Policy, finished: bool, command: str) -> None:
        """Write `policy`, which must be that of the best checkpoint, and its manifest to `directory`."""
        training = TrainingInfo(
            finished=finished,
            steps=self.curve[-1]["timesteps"],
            best_step=self.best_step,
            seconds=round(self.curve[-1]["seconds"], 2),
            command=command,
            versions=get_versions(),
        )
        # The manifest has the checksum of the weights, so both are written before either replaces its previous file.
        with atomic_write(directory / MANIFEST) as manifest_path, atomic_write(directory / WEIGHTS) as weights_path:
            manifest = Manifest(job=job, training=training, sha256=save_policy(policy, weights_path))
            write_manifest(manifest_path.parent, manifest)
