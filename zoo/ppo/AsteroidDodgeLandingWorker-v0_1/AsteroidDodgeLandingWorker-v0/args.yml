algo: ppo
env: AsteroidDodgeLandingWorker-v0
env_kwargs:
  reward: sparse
  subgoal_bonus: 0.02
  task: landing_worker
seed: 4
