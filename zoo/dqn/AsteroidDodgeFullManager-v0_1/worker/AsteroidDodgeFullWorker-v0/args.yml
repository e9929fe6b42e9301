algo: dqn
env: AsteroidDodgeFullWorker-v0
env_kwargs:
  task: full
seed: 4
