algo: ppo
env: AsteroidDodgePixels-v0
env_kwargs:
  reward: sparse
  task: pixels
seed: 2
