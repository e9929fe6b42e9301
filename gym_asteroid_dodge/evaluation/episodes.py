"""The evaluation loops, which run one episode per seed."""

from collections.abc import Callable, Iterator, Sequence
from itertools import batched
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from gym_asteroid_dodge.agents.base import BaseAgent
from gym_asteroid_dodge.core.checks import check_int
from gym_asteroid_dodge.core.metering import pause_step_count, record_steps
from gym_asteroid_dodge.core.rng import make_consecutive_seeds
from gym_asteroid_dodge.evaluation.compiled import can_compile, run_compiled_episodes
from gym_asteroid_dodge.evaluation.config import ResolvedEvalConfig, check_observation_space, resolve_eval_config
from gym_asteroid_dodge.evaluation.metrics import MetricAccumulator, MetricRecorder, VectorMetricRecorder
from gym_asteroid_dodge.evaluation.resolution import resolve_agent
from gym_asteroid_dodge.evaluation.results import Evaluation

MAX_EPISODES = 10_000_000
MAX_BATCH_SIZE = 512


def evaluate(
    agent: Any,
    episodes: int = 50,
    seed: int = 0,
    env_id: str | None = None,
    env_kwargs: dict[str, Any] | None = None,
    wrappers: Sequence[Callable[[VectorEnv], VectorEnv]] = (),
) -> Evaluation:
    """Run one episode for each of a range of seeds, with deterministic actions, and return their metrics.

    Args:
        agent: A function from one observation to an action, an `Agent` or its name, any object with
            Stable-Baselines3's `predict`, or a local zip or RL Zoo run of such a model. Loading a zip or a run can
            execute code, so pass only ones that you trust.
        episodes: The number of episodes.
        seed: The first episode's seed. Episode `i` has `seed + i`, so all agents are evaluated on the same episodes.
        env_id: The environment. It defaults to the agent's own, or else to `AsteroidDodge-v0`. A live SB3 model keeps
            the settings that it was trained with or, if `env_id` is given, gets that ID's dynamics.
        env_kwargs: Environment settings, as for `gym.make`. It is an error for a wrapper to change one of them.
        wrappers: Gymnasium vector wrappers to apply, in place of those that a live SB3 model was trained with. The
            metrics are those of the unwrapped environment.

    Returns:
        An `Evaluation`, which prints as a table. Its `summary` has the means, and its `episodes` has every episode.

    Examples:
        >>> from gym_asteroid_dodge import evaluate
        >>> evaluate("planner", episodes=5).summary["length"]
        2000.0
        >>> standing_still = evaluate(lambda observation: 1, env_id="AsteroidDodgeLanding-v0")
    """
    episodes, seed = check_int("episodes", episodes, 1, MAX_EPISODES), check_int("seed", seed, 0)
    agent, wrappers = resolve_agent(agent, env_id), list(wrappers)
    config = resolve_eval_config(agent, env_id, env_kwargs, wrappers)
    seeds = range(seed, seed + episodes)
    if agent.is_function and not wrappers:
        accumulators = _run_sequential_episodes(agent, config, seeds)
    else:
        accumulators = _run_batched_episodes(agent, config, seeds, wrappers)
    metrics: dict[str, np.ndarray] = {}
    start = 0
    with pause_step_count():  # a batch also steps environments whose episode has ended, and those steps are unused
        for accumulator in accumulators:
            stop = min(start + len(accumulator.engine), episodes)
            for name, values in accumulator.get_results().items():
                if name not in metrics:
                    metrics[name] = np.empty(episodes, values.dtype)
                metrics[name][start:stop] = values[: stop - start]
            start = stop
    record_steps(int(metrics["length"].sum()), accumulator.engine.task.settings, seed)
    return Evaluation(config.env_id, seed, metrics, config.settings)


def _run_sequential_episodes(agent: Any, config: ResolvedEvalConfig, seeds: range) -> Iterator[MetricAccumulator]:
    """Yield the metrics of each episode of a function, in one environment, since the function may keep state."""
    env_kwargs = {name: value for name, value in config.env_kwargs.items() if name != "num_threads"}
    env: Any = gym.make(config.env_id, **env_kwargs)
    engine = env.unwrapped.engine
    check_observation_space(agent, env.observation_space, engine.task, config.env_id)
    for seed in seeds:
        observation, _ = env.reset(seed=seed)
        accumulator = MetricAccumulator(engine)
        accumulator.record_episode(env.step, agent.call_function, observation)
        yield accumulator
    env.close()


def _run_batched_episodes(
    agent: BaseAgent, config: ResolvedEvalConfig, seeds: range, wrappers: list[Any]
) -> Iterator[MetricAccumulator]:
    """Yield the metrics of each batch of episodes, in the order of `seeds`."""
    stack = agent.wrapper_stack
    fixed_num_envs = 1 if agent.is_function else stack and stack.num_envs
    for batch_seeds in batched(seeds, fixed_num_envs or MAX_BATCH_SIZE, strict=False):
        episode_count = len(batch_seeds)
        envs, accumulators = _make_monitored_envs(agent, config, fixed_num_envs or episode_count, wrappers)
        del accumulators[episode_count:]  # a batch of a fixed size may have surplus environments
        task = accumulators[0].engine.task
        check_observation_space(agent, envs.single_observation_space, task, config.env_id)
        observations, _ = envs.reset(seed=batch_seeds[0])
        if wrappers or (stack and stack.has_wrappers):
            for accumulator in accumulators:
                config.record_episode_settings(accumulator.engine, min(len(accumulator.engine), episode_count))
        if can_compile(agent) and not wrappers and envs.render_mode is None:
            run_compiled_episodes(agent.adapt_to_task(task), accumulators[0], envs.unwrapped.time_limit)
        else:
            _run_episodes(agent.adapt_to_task(task), envs, observations, accumulators[0], batch_seeds)
        yield from accumulators
        envs.close()


def _make_monitored_envs(
    agent: Any, config: ResolvedEvalConfig, num_envs: int, wrappers: list[Any]
) -> tuple[Any, list[MetricAccumulator]]:
    """Return the wrapped vector environment, and one accumulator for all of it or one per sub-environment."""
    accumulators = []

    def add_recorder(env: Any) -> Any:
        recorder = VectorMetricRecorder(env) if isinstance(env, VectorEnv) else MetricRecorder(env)
        accumulators.append(recorder.accumulator)
        return recorder

    if agent.wrapper_stack and agent.wrapper_stack.has_wrappers:
        return agent.make_vector_env(config.env_id, config.env_kwargs, num_envs, add_recorder, wrappers), accumulators
    envs = gym.make_vec(config.env_id, num_envs, **config.env_kwargs)
    for wrap in (add_recorder, *wrappers):
        envs = wrap(envs)
    return envs, accumulators


def _run_episodes(
    agent: BaseAgent, envs: Any, observations: Any, accumulator: MetricAccumulator, seeds: Sequence[int]
) -> None:
    """Step `envs` from their initial `observations` until the episode of each of `seeds` has ended."""
    state = agent.make_initial_state(make_consecutive_seeds(seeds[0], envs.num_envs))
    episode_starts, active_mask = np.ones(envs.num_envs, bool), np.arange(envs.num_envs) < len(seeds)
    get_masks = getattr(getattr(envs, "unwrapped", envs), "action_masks", None)
    while active_mask.any():
        actions, state = agent.act(observations, state, episode_starts, active_mask, get_masks)
        accumulator.agent_subgoals = agent.get_subgoals(state)
        observations, _, terminated, truncated, _ = envs.step(actions)
        active_mask &= ~(terminated | truncated)
        if len(accumulator.active_mask) == len(active_mask):
            accumulator.active_mask &= active_mask  # a wrapper may end an episode too
        episode_starts = np.zeros(envs.num_envs, bool)
