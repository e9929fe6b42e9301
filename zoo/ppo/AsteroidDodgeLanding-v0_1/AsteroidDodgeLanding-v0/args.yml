algo: ppo
env: AsteroidDodgeLanding-v0
env_kwargs:
  landing_reach: 6
  landing_steps: 12
  reward: sparse
  task: landing
seed: 2
