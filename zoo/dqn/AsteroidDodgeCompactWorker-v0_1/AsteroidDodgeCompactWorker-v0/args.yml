algo: dqn
env: AsteroidDodgeCompactWorker-v0
env_kwargs:
  subgoal_bonus: 0.04
  task: compact
seed: 5
