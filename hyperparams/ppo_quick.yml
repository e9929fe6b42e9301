# `quick-ppo`: tuned for the least learning time to 100,000 steps per collision, with `--fast` on a CPU.
AsteroidDodgeLanding-v0:
  n_timesteps: 600000
  n_envs: 16
  env_kwargs: { reward: sparse }
  policy: MlpPolicy
  policy_kwargs: "dict(net_arch=[64], activation_fn=nn.ReLU)"
  learning_rate: lin_0.02
  n_steps: 8
  batch_size: 1024
  n_epochs: 1
  gamma: 0.9
  gae_lambda: 0.8
  ent_coef: 0.003
  vec_env_wrapper:
    - gym_asteroid_dodge.training.native_batch: { games_per_env: 16 }
  callback:
    - gym_asteroid_dodge.training.BestCheckpoint: { by: last, every: 100000, episodes: 50 }
    - gym_asteroid_dodge.training.Practice: { spawn_interval: 1, max_rocks: 16 }
