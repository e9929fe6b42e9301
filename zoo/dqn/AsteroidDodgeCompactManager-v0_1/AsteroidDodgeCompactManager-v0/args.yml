algo: dqn
env: AsteroidDodgeCompactManager-v0
env_kwargs:
  worker_observation: compact
seed: 5
