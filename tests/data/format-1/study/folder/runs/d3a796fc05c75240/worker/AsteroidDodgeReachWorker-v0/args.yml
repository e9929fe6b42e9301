algo: dqn
env: AsteroidDodgeReachWorker-v0
env_kwargs:
  interval: 8
  task: reach
seed: 1
