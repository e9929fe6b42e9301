algo: dqn
env: AsteroidDodgeFullManager-v0
env_kwargs:
  worker_observation: full
seed: 3
