algo: dqn
env: AsteroidDodgeReachManager-v0
env_kwargs:
  worker_observation: reach
seed: 1
