algo: dqn
env: AsteroidDodgeReachWorker-v0
env_kwargs:
  task: reach
seed: 1
