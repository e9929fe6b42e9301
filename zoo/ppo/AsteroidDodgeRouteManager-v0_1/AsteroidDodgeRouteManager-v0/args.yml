algo: ppo
env: AsteroidDodgeRouteManager-v0
env_kwargs:
  worker_observation: landing_worker
seed: 4
