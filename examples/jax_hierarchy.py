"""Run a scripted manager and worker in one `jax.lax.scan`, in 256 environments. It needs the `jax` extra."""

import jax
import jax.numpy as jnp

from gym_asteroid_dodge.jax import make

NUM_ENVS, INTERVAL, NUM_LANES = 256, 8, 12
env, params = make("AsteroidDodgeReachWorker-v0")


def select_lane(observation):
    """Return the legal lane with the longest time to impact, and prefer a near one."""
    times_to_impact, mask, paddle_lane = observation[:12], observation[24:36], observation[36]
    distances = abs(jnp.linspace(0, 1, NUM_LANES) - paddle_lane)
    return jnp.where(mask > 0, times_to_impact - 0.1 * distances, -jnp.inf).argmax()


def run_worker_step(carry, _):
    observation, state = carry
    action = 1 + jnp.sign(observation[2]).astype(int)  # toward the subgoal
    observation, state, _, terminated, _ = env.step_env(None, state, action, params)
    return (observation, state), terminated


def run_option(state, _):
    lane = select_lane(env.observe(state, "manager"))
    (_, state), terminated = jax.lax.scan(run_worker_step, env.set_subgoal(state, lane, INTERVAL), length=INTERVAL)
    return state, terminated


def run_episode(seed):
    """Return the episode's length. `step_env` has no autoreset, so a terminated environment stays terminated."""
    _, terminated = jax.lax.scan(run_option, env.reset_to_seed(seed)[1], length=params.max_steps_in_episode // INTERVAL)
    return (~terminated).sum() + terminated.any()


lengths = jax.jit(jax.vmap(run_episode))(jnp.arange(NUM_ENVS))
print(f"survived {lengths.mean():.0f} steps")
