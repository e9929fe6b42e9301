algo: ppo
env: AsteroidDodge-v0
env_kwargs:
  reward: sparse
seed: 1
