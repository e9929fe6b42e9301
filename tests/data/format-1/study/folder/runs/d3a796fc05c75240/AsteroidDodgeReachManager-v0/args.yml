algo: dqn
env: AsteroidDodgeReachManager-v0
env_kwargs:
  interval: 8
  worker: ./worker
  worker_observation: reach
seed: 1
