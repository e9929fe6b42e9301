"""Environments under `jax.jit`, `jax.vmap` and `jax.lax.scan` on the CPU, compared with gymnax's."""

from collections.abc import Callable, Iterator
from typing import Any

import gymnax
import jax

from benchmarks.timing import Row, Workload, compare_rates, use_one_core
from gym_asteroid_dodge.jax import make

PEER, SCAN_LENGTH = "Breakout-MinAtar", 32
ENV_IDS = ("AsteroidDodge-v0", "AsteroidDodgeLanding-v0", "PaddleBreakout-v0")
TARGETS = {1: 8, 10: None, 64: 8, 300: None, 1_024: 8, 16_384: None}  # by `num_envs`

jax.config.update("jax_platforms", "cpu")
with use_one_core():  # JAX has no setting for this, but its threads inherit the affinity
    jax.devices()


def measure_jax() -> Iterator[Row]:
    baselines = {num_envs: _make_scan_stepper(num_envs, *gymnax.make(PEER)) for num_envs in TARGETS}
    for env_id in ENV_IDS:
        for num_envs, target in TARGETS.items():
            workload = _make_scan_stepper(num_envs, *make(env_id))
            yield compare_rates(f"{env_id} x {num_envs:,}", workload, f"gymnax's {PEER}", baselines[num_envs], target)


def measure_jax_calls() -> Iterator[Row]:
    """Time one call from Python of each method, under `jit` and `vmap`, beside one step of `PEER`."""
    (env, _), (peer, _) = make("AsteroidDodgeCompactWorker-v0"), gymnax.make(PEER)
    goal_env, _ = make("AsteroidDodgeGoal-v0")
    methods = {
        "step": (env, lambda key, state: env.step(key, state, 1)),
        "step of the Goal ID": (goal_env, lambda key, state: goal_env.step(key, state, 1)),
        "reset": (env, lambda key, _: env.reset(key)),
        "reseed": (env, lambda key, state: env.reseed(state, key)),
        "set_subgoal": (env, lambda _, state: env.set_subgoal(state, 3)),
        'observe("manager")': (env, lambda _, state: env.observe(state, "manager")),
    }
    for num_envs in (1, 1_024):
        baseline = _make_caller(num_envs, peer, lambda key, state: peer.step(key, state, 1))
        for name, (owner, method) in methods.items():
            workload = _make_caller(num_envs, owner, method)
            yield compare_rates(f"{name} x {num_envs:,}", workload, f"a step of {PEER}", baseline, unit="states/s")


def _make_caller(num_envs: int, env: Any, method: Callable[..., Any]) -> Workload:
    keys, call = jax.random.split(jax.random.key(0), num_envs), jax.jit(jax.vmap(method))
    _, states = jax.vmap(env.reset)(keys)

    def workload() -> int:
        jax.block_until_ready(call(keys, states))
        return num_envs

    return workload


def _make_scan_stepper(num_envs: int, env: Any, params: Any) -> Workload:
    """Return a scan over presampled keys and actions. It carries the last observation, as a policy would."""
    keys = jax.random.split(jax.random.key(0), (SCAN_LENGTH, num_envs))
    actions = jax.random.randint(jax.random.key(1), (SCAN_LENGTH, num_envs), 0, env.num_actions)
    carry = jax.vmap(env.reset, (0, None))(keys[0], params)

    def step(carry: Any, inputs: Any) -> Any:
        observations, states, rewards, *_ = jax.vmap(env.step, (0, 0, 0, None))(inputs[0], carry[1], inputs[1], params)
        return (observations, states), (rewards.sum(), carry[0][:, 0].max())

    scan = jax.jit(lambda carry, inputs: jax.lax.scan(step, carry, inputs))

    def workload() -> int:
        nonlocal carry
        carry, _ = jax.block_until_ready(scan(carry, (keys, actions)))
        return SCAN_LENGTH * num_envs

    return workload
