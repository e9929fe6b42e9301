# `landing-a2c`
AsteroidDodgeLanding-v0:
  n_timesteps: 1000000
  n_envs: 16
  env_kwargs: { reward: sparse }
  policy: MlpPolicy
  policy_kwargs: "dict(net_arch=[64, 64], activation_fn=nn.ReLU)"
  learning_rate: lin_0.003
  n_steps: 8
  gamma: 0.9
  gae_lambda: 0.9
  ent_coef: 0.003
  normalize_advantage: true
  vec_env_wrapper:
    - gym_asteroid_dodge.training.native_batch: { games_per_env: 8 }
  callback:
    - gym_asteroid_dodge.training.BestCheckpoint: { by: length, every: 100000, episodes: 50 }
    - gym_asteroid_dodge.training.Practice: { spawn_interval: 2 }
