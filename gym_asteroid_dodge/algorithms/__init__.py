"""Compiled training algorithms. They depend on no particular environment, nor on PyTorch.

To add an algorithm, register it in `COMPILED_ALGORITHMS` and write its recipes in hyperparams/. The `training` package
then plans, validates and stores its runs.
"""

import math
from collections.abc import Iterator
from typing import Any

from gym_asteroid_dodge.algorithms import classic
from gym_asteroid_dodge.algorithms.base import Checkpoint, CompiledAlgorithm, check_vector_observations
from gym_asteroid_dodge.algorithms.classic import ClassicAlgorithm, ClassicSettings
from gym_asteroid_dodge.algorithms.dqn_rollouts import DQNTrainer, TrainableWorker
from gym_asteroid_dodge.algorithms.dqn_settings import DQNSettings
from gym_asteroid_dodge.algorithms.ppo_settings import PPOSettings, check_ppo_task
from gym_asteroid_dodge.core.engine import Engine
from gym_asteroid_dodge.core.game import Task, lazy_import
from gym_asteroid_dodge.core.rng import get_training_seed
from gym_asteroid_dodge.registration import IDS
from gym_asteroid_dodge.storage.runs import Job, Run

_LINEAR_UPDATES = {
    "q-linear": classic.update_linear_q_learning,
    "q-replay": classic.update_q_replay,
    "sarsa": classic.update_sarsa,
    "sarsa-lambda": classic.update_sarsa_lambda,
}


def _check_dqn_task(task: Task, settings: DQNSettings) -> None:
    if settings.policy != "MlpPolicy" and task.mask_offset is None:
        raise ValueError("MaskedDQNPolicy requires a manager with mask=True; use MlpPolicy")
    check_vector_observations(task)


def _iter_dqn_checkpoints(job: Job, task: Task, settings: DQNSettings, worker_run: Run | None) -> Iterator[Checkpoint]:
    seed = get_training_seed(job.env_id, job.seed)
    max_episodes = settings.max_episodes
    is_joint = settings.callback.JointTraining is not None
    worker: Any = task.game.hierarchy.load_worker(task, worker_run) if task.game.hierarchy and worker_run else None
    if is_joint:
        worker = TrainableWorker(worker, seed)
    trainer = DQNTrainer(task, settings, job.steps, IDS[job.env_id].step_limit, seed, worker)
    while True:
        steps, env_steps, episode_count = trainer.counts[["steps", "env_steps", "episodes"]].item()
        greedy_worker = worker.make_snapshot() if is_joint else worker
        yield Checkpoint(trainer.to_policy(), steps, env_steps, episode_count, greedy_worker)
        if steps >= job.steps or episode_count >= max_episodes:
            return
        trainer.learn(settings.get_next_validation_step(steps, job.steps), max_episodes)


def make_classic_algorithm(
    algo: str, task: Task, settings: ClassicSettings, max_steps: int, max_episode_steps: int, seed: int
) -> ClassicAlgorithm:
    (feature_count,) = task.view.box.shape
    if algo == "q-table":
        return classic.make_tabular_algorithm(feature_count, task.action_count, settings, max_steps)
    if algo == "policy-gradient":
        return classic.make_reinforce_algorithm(feature_count, task.action_count, settings, max_episode_steps, seed)
    return classic.make_linear_algorithm(_LINEAR_UPDATES[algo], feature_count, task.action_count, settings)


def _check_classic_task(task: Task, settings: ClassicSettings) -> None:
    if task.has_worker:
        raise ValueError("the classic algorithms cannot train a manager")
    check_vector_observations(task)


def _iter_classic_checkpoints(
    job: Job, task: Task, settings: ClassicSettings, worker_run: Run | None
) -> Iterator[Checkpoint]:
    max_episode_steps = IDS[job.env_id].step_limit or job.steps
    max_reward = math.inf if settings.max_reward is None else settings.max_reward
    algorithm = make_classic_algorithm(job.algo, task, settings, job.steps, max_episode_steps, job.seed)
    engine = Engine(task)
    engine.seed(get_training_seed(job.env_id, job.seed))
    train = classic.make_training_loop(algorithm, engine, max_episode_steps, max_reward)
    # A good policy has long episodes, and may reach the step budget first. So it is validated at least ten times.
    max_interval_steps = max(job.steps // 10, 1)
    steps = episode_count = 0
    while True:
        policy = algorithm.to_policy(algorithm.model)
        yield Checkpoint(policy, steps, steps * task.settings.frames_per_step, episode_count)
        if steps >= job.steps or episode_count >= settings.games:
            return
        new_episodes, new_steps = train(
            min(settings.every, settings.games - episode_count), min(max_interval_steps, job.steps - steps)
        )
        steps += new_steps
        episode_count += new_episodes


_iter_ppo_checkpoints = lazy_import("gym_asteroid_dodge.algorithms.ppo:iter_checkpoints")  # it imports JAX
_CLASSIC = ClassicSettings, _check_classic_task, _iter_classic_checkpoints
COMPILED_ALGORITHMS = {
    "dqn": CompiledAlgorithm(DQNSettings, _check_dqn_task, _iter_dqn_checkpoints, reimplements_sb3=True),
    "ppo": CompiledAlgorithm(PPOSettings, check_ppo_task, _iter_ppo_checkpoints, reimplements_sb3=True),
    "q-table": CompiledAlgorithm(*_CLASSIC, max_steps=classic.MAX_TABLE_STEPS),
    "policy-gradient": CompiledAlgorithm(*_CLASSIC),
    **dict.fromkeys(_LINEAR_UPDATES, CompiledAlgorithm(*_CLASSIC)),
}
