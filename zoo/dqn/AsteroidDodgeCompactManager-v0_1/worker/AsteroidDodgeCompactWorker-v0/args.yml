algo: dqn
env: AsteroidDodgeCompactWorker-v0
env_kwargs:
  task: compact
seed: 4
