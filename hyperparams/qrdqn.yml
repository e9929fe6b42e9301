# `landing-qrdqn`
AsteroidDodgeLanding-v0: &landing
  n_timesteps: 300000
  n_envs: 16
  policy: MlpPolicy
  policy_kwargs: "dict(net_arch=[64, 64], n_quantiles=8, optimizer_class=th.optim.Adam, optimizer_kwargs=dict(fused=True))"
  learning_rate: lin_0.003
  buffer_size: 150000
  batch_size: 256
  gamma: 0.9
  exploration_final_eps: 0.02
  exploration_fraction: 0.3
  train_freq: 1
  target_update_interval: 6400
  replay_buffer_class: "get_class_by_name('gym_asteroid_dodge.training.CollisionReplayBuffer')"
  replay_buffer_kwargs: "dict(copies=10)"
  vec_env_wrapper:
    - gym_asteroid_dodge.training.native_batch: { games_per_env: 8 }
  callback:
    - gym_asteroid_dodge.training.BestCheckpoint: { by: length, every: 30000, episodes: 50 }

# `flat-qrdqn`
AsteroidDodge-v0:
  <<: *landing
  n_timesteps: 2500000
  policy_kwargs: "dict(net_arch=[64, 64], n_quantiles=5, optimizer_class=th.optim.Adam, optimizer_kwargs=dict(fused=True))"
  learning_rate: lin_0.002
  batch_size: 128
  vec_env_wrapper:
    - gym_asteroid_dodge.training.native_batch: { games_per_env: 4 }
  callback:
    - gym_asteroid_dodge.training.BestCheckpoint: { by: length, every: 100000, episodes: 50 }
