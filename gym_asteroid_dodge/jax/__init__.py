"""The environments with gymnax's interface, for `jax.jit`, `jax.vmap` and `jax.lax.scan`."""

from importlib.util import find_spec

if find_spec("jax") is None:
    raise ModuleNotFoundError('gym_asteroid_dodge.jax requires JAX: pip install "gym-asteroid-dodge[jax]"')

from gym_asteroid_dodge.jax.env import GameState, JaxGame, WithDone, make

__all__ = ["GameState", "JaxGame", "WithDone", "make"]
