algo: ppo
env: AsteroidDodgeWideLanding-v0
env_kwargs:
  landing_reach: 10
  landing_steps: 16
  paddle_width: 7
  reward: sparse
  task: landing
seed: 1
