"""Compiled evaluation of built-in agents with dense networks.

The kernel calls the same functions as `predict`, in the same order, so the episodes are identical. It avoids the Python
overhead between steps, and skips finished environments.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import int64

from gym_asteroid_dodge.agents.base import BaseAgent
from gym_asteroid_dodge.agents.builtin import HierarchicalAgent, PolicyAgent
from gym_asteroid_dodge.core.compiling import ArraySpec, Kernel
from gym_asteroid_dodge.core.engine import Engine
from gym_asteroid_dodge.core.kernels import start_next_episode
from gym_asteroid_dodge.core.settings import make_record
from gym_asteroid_dodge.evaluation.metrics import MetricAccumulator, update_common_metrics
from gym_asteroid_dodge.nn.dense import NO_MASK, PACKED_MLP_TYPE, PackedMLP, select_greedy_action
from gym_asteroid_dodge.nn.network import Network

_STEPS_PER_CALL = 1_000_000  # Python handles Ctrl-C only between kernel calls


def can_compile(agent: BaseAgent) -> bool:
    """Return whether `run_compiled_episodes` supports `agent`."""
    if type(agent) is HierarchicalAgent:
        return is_dense(agent.policy) and is_dense(agent.worker.policy) and not agent.worker.transform
    return type(agent) is PolicyAgent and is_dense(agent.policy)


def is_dense(policy: Any) -> bool:
    return isinstance(policy, Network) and len(policy.input_shape) == 1


def run_compiled_episodes(agent: Any, accumulator: MetricAccumulator, time_limit: int) -> None:
    """Run one episode in each environment of `accumulator`. The environments must have just been reset."""
    states, task = accumulator.engine.states, accumulator.engine.task
    decoder = Engine(agent.task).with_new_envs(len(states))  # holds the states that the agent decodes
    decoder.seed(states["seed"])
    actor_policy, actor_view, option = agent.policy, agent.task.view, None
    if isinstance(agent, HierarchicalAgent) and task.game.hierarchy:
        actor_policy, actor_view, option = agent.worker.policy, agent.worker.view, task.game.hierarchy.option
    subgoal_view = agent.overlay_view.subgoal
    views = task.view, agent.task.view, actor_view, subgoal_view or task.view
    view_params = [make_record(view.options) for view in views]
    buffers = [np.zeros(view.box.shape, view.box.dtype) for view in views]
    decode_fn = task.game.read if agent.decodes_observations else None
    kernel = _compile_rollout(
        (states.dtype, decoder.states.dtype, accumulator.totals.dtype),
        tuple(ArraySpec(array.dtype, per_env=False) for array in (*view_params, *buffers)),
        (task.step_fn, agent.task.reset_fn, decode_fn, accumulator.update_fn),
        (task.view.observe, agent.task.view.observe, actor_view.observe, subgoal_view and subgoal_view.observe),
        (option.start_option, option.is_option_done) if option else (None, None),
    )
    arrays = states, decoder.states, accumulator.totals, accumulator.active_mask, *view_params, *buffers
    mask_offset = NO_MASK if agent.policy.mask_at is None else agent.policy.mask_at
    rollout = kernel.bind(*arrays, agent.policy.packed, actor_policy.packed)
    while accumulator.active_mask.any():
        if not rollout(mask_offset, agent.action_repeat, time_limit):
            raise agent.make_observation_error()
    accumulator.has_subgoal = subgoal_view is not None


@cache
def _compile_rollout(record_dtypes: Any, shared_specs: Any, env_fns: Any, observe_fns: Any, option_fns: Any) -> Kernel:
    step_fn, reset_fn, decode_fn, update_metrics = env_fns
    observe_env, observe_manager, observe_actor, observe_subgoal = observe_fns
    start_option, is_option_done = option_fns
    # Numba treats these as constants, and removes the unused branches.
    decodes, has_manager, has_subgoal = decode_fn is not None, start_option is not None, observe_subgoal is not None

    def rollout(
        states: np.ndarray,
        decoded_states: np.ndarray,
        totals: np.ndarray,
        active_mask: np.ndarray,
        env_params: np.ndarray,
        manager_params: np.ndarray,
        actor_params: np.ndarray,
        subgoal_params: np.ndarray,
        observation: np.ndarray,
        manager_input: np.ndarray,
        actor_input: np.ndarray,
        subgoal: np.ndarray,
        manager: PackedMLP,
        actor: PackedMLP,
        mask_offset: int,
        action_repeat: int,
        time_limit: int,
    ) -> bool:
        """Return False if an observation cannot be decoded. `actor` is the worker, or else the agent's only network."""
        decision_count = 0
        for i in range(len(states)):
            state, decoded = states[i], decoded_states[i]
            if state.steps == 0:
                start_next_episode(decoded)
                reset_fn(decoded)
            while active_mask[i]:
                if decodes:
                    observe_env(state, env_params[0], observation)
                    decoded.steps = state.steps
                    if not decode_fn(decoded, observation):
                        return False
                    if has_manager:  # noqa: SIM102  # a separate test, so that Numba removes the branch
                        if is_option_done(decoded):
                            observe_manager(decoded, manager_params[0], manager_input)
                            manager_action = select_greedy_action(manager, manager_input, mask_offset)
                            start_option(decoded, decoded.settings, manager_action)
                    observe_actor(decoded, actor_params[0], actor_input)
                else:
                    observe_env(state, env_params[0], actor_input)
                action = select_greedy_action(actor, actor_input, NO_MASK)
                if has_subgoal:
                    observe_subgoal(decoded, subgoal_params[0], subgoal)
                for _ in range(action_repeat):
                    if active_mask[i]:
                        reward, terminated = step_fn(state, action)
                        state.steps += 1
                        update_common_metrics(totals[i], reward)
                        update_metrics(totals[i], state, int(subgoal[0]))
                        active_mask[i] = not terminated and state.steps < time_limit
                decision_count += 1
                if decision_count >= _STEPS_PER_CALL:
                    return True
        return True

    array_specs = *map(ArraySpec, record_dtypes), ArraySpec(bool), *shared_specs
    return Kernel(rollout, *array_specs, PACKED_MLP_TYPE, PACKED_MLP_TYPE, int64, int64, int64)
