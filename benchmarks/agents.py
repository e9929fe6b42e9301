"""Agents, managers and the SB3 adapter, compared with Stable-Baselines3."""

from collections.abc import Iterator
from itertools import cycle, islice
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import DummyVecEnv

from benchmarks.timing import SIZES, Row, Workload, compare_rates, make_stepper, make_vec_stepper, measure_rates
from examples import own_observation_and_reward as example
from gym_asteroid_dodge import evaluate, load_agent
from gym_asteroid_dodge.evaluation.compiled import is_dense
from gym_asteroid_dodge.nn.dense import Layer
from gym_asteroid_dodge.registration import IDS
from gym_asteroid_dodge.storage.sources import get_bundled_agents
from gym_asteroid_dodge.training import load_model, make_sb3_env
from gym_asteroid_dodge.wrappers import Manager

torch.set_num_threads(1)
EVALUATIONS = {"flat": 2_000, "hrl-compact": 500, "deep-sets": 100, "pixels": 50, "planner": 200, "breakout-sarsa": 50}


def measure_sb3_adapter() -> Iterator[Row]:
    dummy = make_vec_stepper(DummyVecEnv([lambda: gym.make("CartPole-v1")] * 256))
    for env_id in ("AsteroidDodge-v0", "AsteroidDodgeLanding-v0", "PaddleBreakout-v0"):
        yield compare_rates(
            f"SB3 adapter, {env_id} x 256",
            make_vec_stepper(make_sb3_env(env_id, 256)),
            "DummyVecEnv of CartPole",
            dummy,
            20,
        )


def measure_custom_wrappers() -> Iterator[Row]:
    """Compare the wrappers of examples/own_observation_and_reward.py with their single-environment versions."""

    class SingleReward(gym.Wrapper):
        def step(self, action: Any) -> Any:
            observation, _, terminated, truncated, info = self.env.step(action)
            return observation, example.compute_reward(terminated, action), terminated, truncated, info

    single_wrappers: list[Any] = [
        lambda env: gym.wrappers.TransformObservation(env, example.compute_landing_features, example.SPACE),
        SingleReward,
    ]
    vector_wrappers: list[Any] = [example.wrap_observation, example.CustomReward]
    for num_envs in (256, 1_024):
        sync = make_vec_stepper(gym.make_vec(example.ENV_ID, num_envs, "sync", wrappers=single_wrappers))
        for name, envs in (
            ("make_vec", example.CustomReward(example.wrap_observation(gym.make_vec(example.ENV_ID, num_envs)))),
            ("make_sb3_env", make_sb3_env(example.ENV_ID, num_envs, wrappers=vector_wrappers)),
        ):
            yield compare_rates(
                f"Custom observation and reward, {name} x {num_envs:,}",
                make_vec_stepper(envs),
                "SyncVectorEnv",
                sync,
                10,
            )


def measure_managers() -> Iterator[Row]:
    for env_id in (env_id for env_id in IDS if "Manager" in env_id and "Route" not in env_id):
        name = IDS[env_id].kwargs["worker_observation"]
        loop = _make_sb3_stepper(load_model(f"hrl-{name}", worker=True), gym.make(env_id.replace("Manager", "Worker")))
        for label, workload, target in (
            (env_id, make_stepper(gym.make(env_id)), 10),
            (f"Manager wrapper, {name} worker", make_stepper(Manager(gym.make("AsteroidDodge-v0"), None, name)), 10),
            (f"{env_id} x 1,024", make_vec_stepper(gym.make_vec(env_id, 1_024)), 100),
        ):
            yield compare_rates(label, workload, "a loop over SB3's predict", loop, target, "env steps/s")


def measure_vector_managers() -> Iterator[Row]:
    for env_id in (env_id for env_id, entry in IDS.items() if entry.worker):
        envs: Any = gym.make_vec(env_id, 1_024)
        worker = load_agent(envs.frozen_worker.run.directory)
        baseline = _make_predictor(worker, _collect_batches(worker.env_id, 1_024), 1_024)
        name, unit = f"{env_id} x 1,024", "env steps/s"
        yield compare_rates(name, make_vec_stepper(envs), "its worker's predict", baseline, 0.7, unit)


def measure_predictions() -> Iterator[Row]:
    """Compare `predict` with the agent's SB3 model on precomputed features, or else with a default SB3 DQN."""
    for name in get_bundled_agents():
        agent = load_agent(name)
        run = agent.run and agent.run.components[0]
        model = (
            load_model(run.directory)
            if run and run.checkpoint
            else DQN("MlpPolicy", gym.make(agent.env_id), buffer_size=1)
        )
        baseline = _make_predictor(model, np.array([model.observation_space.sample() for _ in range(50)]))
        yield compare_rates(
            name,
            _make_predictor(agent, _collect_observations(agent.env_id, 200)),
            "SB3's predict",
            baseline,
            4,
            "actions/s",
        )


def measure_batch_predictions() -> Iterator[Row]:
    for name in get_bundled_agents():
        agent = load_agent(name)
        pool = _collect_observations(agent.env_id, 1_024)
        for num_envs in SIZES[: 2 if agent.has_image_observations else 3]:
            batch = np.resize(pool, (num_envs, *pool.shape[1:]))
            yield Row(
                f"{name} x {num_envs:,}", measure_rates(_make_predictor(agent, batch[None], num_envs))[0], "actions/s"
            )


def measure_networks() -> Iterator[Row]:
    """Compare `predict` on 1,024 observations with NumPy's matrix products on precomputed features."""
    for name in get_bundled_agents():
        agent: Any = load_agent(name)
        actor = getattr(agent, "worker", agent)
        policy: Any = getattr(actor, "policy", None)
        if is_dense(policy):
            view = actor.task.view if actor is agent else actor.view
            workload = _make_predictor(agent, _collect_batches(agent.env_id, 1_024), 1_024)
            baseline = _make_numpy_predictor(
                policy.layers, _collect_batches(agent.env_id, 1_024, view.name, **view.arguments)
            )
            is_mlp = actor is agent and len(policy.layers) > 1
            kind = "its network" if is_mlp else "its linear layer" if actor is agent else "its worker's network"
            yield compare_rates(name, workload, f"{kind} in NumPy", baseline, 1.5 if is_mlp else None, "actions/s")


def measure_evaluations() -> Iterator[Row]:
    """Measure `evaluate`, counting only the steps of unfinished episodes."""
    for name, episodes in EVALUATIONS.items():
        agent = load_agent(name)

        def workload(agent: Any = agent, episodes: int = episodes) -> int:
            return int(evaluate(agent, episodes).episodes["length"].sum())

        batch = _make_predictor(agent, _collect_batches(agent.env_id, 512), 512)
        target = 0.6 if name == "flat" else None
        yield compare_rates(f'evaluate("{name}", {episodes})', workload, "its predict on a full batch", batch, target)


def _make_numpy_predictor(layers: list[Layer], batches: np.ndarray) -> Workload:
    stream = cycle(batches)
    products = [(layer.weight.T.copy(), layer.bias, layer.activation) for layer in layers]

    def workload() -> int:
        values = next(stream)
        for weight, bias, activation in products:
            values = values @ weight
            values += bias
            if activation != "none":
                np.tanh(values, out=values) if activation == "tanh" else np.maximum(values, 0, out=values)
        return len(values.argmax(axis=1))

    return workload


def _collect_batches(env_id: str, num_envs: int, view: str | None = None, **options: Any) -> np.ndarray:
    """Return the observations of four steps. With only one, the branch predictor would never miss."""
    envs: Any = gym.make_vec(env_id, num_envs)
    step = make_vec_stepper(envs)
    return np.array([envs.observe(view, **options) for _ in range(4) if step()])


def _collect_observations(env_id: str, num_envs: int) -> np.ndarray:
    return _collect_batches(env_id, num_envs)[0]


def _make_predictor(model: Any, observations: np.ndarray, num_envs: int = 1) -> Workload:
    """Return a workload of `predict` calls. Sixteen calls cover a whole option and any action repeat."""
    stream, state, calls = cycle(observations), None, 16 if num_envs <= 1_024 else 4

    def workload() -> int:
        nonlocal state
        for observation in islice(stream, calls):
            _, state = model.predict(observation, state, deterministic=True)
        return calls * num_envs

    return workload


def _make_sb3_stepper(worker: Any, env: gym.Env) -> Workload:
    observation, _ = env.reset(seed=0)

    def workload() -> int:
        nonlocal observation
        for _ in range(16):
            observation, _, terminated, truncated, _ = env.step(worker.predict(observation, deterministic=True)[0])
            if terminated or truncated:
                observation, _ = env.reset()
        return 16

    return workload
