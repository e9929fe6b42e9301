algo: dqn
env: AsteroidDodgeFullWorker-v0
env_kwargs:
  subgoal_bonus: 0.04
  task: full
seed: 3
