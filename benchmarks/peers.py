"""Other small benchmarks. Those that are not installed, or cannot be built, are skipped."""

import math
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import gymnasium as gym

from benchmarks import puffer
from benchmarks.timing import Row, compare_rates, make_stepper, make_vec_stepper

PUFFER_SIZES = (1, 64, 200, 1_024, 5_000, 65_536)
PUFFER_TARGETS = {  # for a CPU with AVX2 or better
    "AsteroidDodge-v0": {64: 2, 200: 2, 1_024: 3, 5_000: 3},
    "PaddleBreakout-v0": {64: 2, 200: 2, 1_024: 4, 5_000: 4},
    "AsteroidDodgeLanding-v0": {1_024: 2, 5_000: 2},
    "AsteroidDodgeCompactWorker-v0": {1_024: 2, 5_000: 2},
}


def measure_pufferlib() -> Iterator[Row]:
    """Compare with PufferLib 3.0. It reuses its arrays, so the targets apply to `copy=False`."""
    for env_id, targets in PUFFER_TARGETS.items() if puffer.load_library() else ():
        for copy in (False, True):
            for num_envs in PUFFER_SIZES:
                envs, peer_envs = gym.make_vec(env_id, num_envs, copy=copy), puffer.PufferBreakout(num_envs)
                name = f"{env_id}{_format_size(envs.single_observation_space)}{', new arrays' * copy} x {num_envs:,}"
                peer = f"PufferLib 3.0's Breakout ({puffer.OBSERVATION_SIZE} values)"
                target = None if copy else targets.get(num_envs)
                yield compare_rates(name, make_vec_stepper(envs), peer, make_vec_stepper(peer_envs), target)


def measure_peers() -> Iterator[Row]:
    if find_spec("minatar"):
        from minatar.gym import BaseEnv

        yield _compare_single_envs("AsteroidDodge-v0", "MinAtar Asterix", BaseEnv("asterix"), 2)
        yield _compare_single_envs("PaddleBreakout-v0", "MinAtar Breakout", BaseEnv("breakout"), 2)
    if find_spec("ale_py"):
        for env_id in ("AsteroidDodgePixels-v0", "PaddleBreakoutPixels-v0"):
            yield _compare_single_envs(env_id, "ALE Asteroids", gym.make("ale_py:ALE/Asteroids-v5"), 20)
    if find_spec("envpool"):
        import envpool

        for num_envs in (64, 1_024):
            pool = envpool.make_gymnasium("CartPole-v1", num_envs=num_envs, num_threads=1)
            envs = gym.make_vec("AsteroidDodge-v0", num_envs)
            name = f"AsteroidDodge-v0 x {num_envs:,}{_format_size(envs.single_observation_space)}"
            yield compare_rates(name, make_vec_stepper(envs), "EnvPool CartPole (4 values)", make_vec_stepper(pool), 2)


def _compare_single_envs(env_id: str, peer_name: str, peer: gym.Env, target: float) -> Row:
    env = gym.make(env_id)
    return compare_rates(
        env_id + _format_size(env.observation_space),
        make_stepper(env),
        peer_name + _format_size(peer.observation_space),
        make_stepper(peer),
        target,
    )


def _format_size(space: Any) -> str:
    return f" ({math.prod(space.shape):,} values)"
