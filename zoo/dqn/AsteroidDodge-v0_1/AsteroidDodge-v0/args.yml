algo: dqn
env: AsteroidDodge-v0
env_kwargs: {}
seed: 3
