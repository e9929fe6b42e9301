"""Train several seeds at once with rejax's PPO, as one JAX program: python rejax_ppo.py [STEPS]

It needs the `jax` extra, and `pip install rejax`.
"""

import sys

import jax
from rejax import PPO

from gym_asteroid_dodge.jax import WithDone, make

SEEDS, STEPS = 2, int(sys.argv[1]) if sys.argv[1:] else 1_966_080

env, params = make("AsteroidDodgeLanding-v0", reward="sparse")
ppo = PPO.create(
    env=WithDone(env),  # rejax expects the five values that gymnax's step returned before its version 1
    env_params=params,
    total_timesteps=STEPS,
    eval_freq=STEPS,
    skip_initial_evaluation=True,
    num_envs=512,
    num_steps=16,
    num_minibatches=8,
    num_epochs=2,
    learning_rate=2e-3,
    gamma=0.9,
    ent_coef=0.003,
    agent_kwargs={"activation": "relu"},
)
_, (lengths, _) = jax.jit(jax.vmap(ppo.train))(jax.random.split(jax.random.key(0), SEEDS))
print(f"survived {lengths[:, -1].mean():.0f} steps; by seed:", lengths[:, -1].mean(axis=1).round())
