# Our best agents. `Practice` makes the training environments harder than the default, in which a good agent rarely
# has a collision to learn from. The learning rate decays to 0, so the last weights are kept.

# `tuned`
AsteroidDodgeLanding-v0: &tuned
  n_timesteps: 5000000
  n_envs: 16
  env_kwargs: { reward: sparse, landing_steps: 12, landing_reach: 6 }
  policy: MlpPolicy
  policy_kwargs: "dict(net_arch=[64, 64], activation_fn=nn.ReLU, optimizer_kwargs=dict(fused=True, eps=1e-5))"
  learning_rate: lin_0.003
  n_steps: 32
  batch_size: 2048
  n_epochs: 2
  gamma: 0.95
  gae_lambda: 0.9
  ent_coef: 0.003
  vec_env_wrapper:
    - gym_asteroid_dodge.training.native_batch: { games_per_env: 32 }
  callback:
    - gym_asteroid_dodge.training.BestCheckpoint: { by: last, every: 250000, episodes: 50 }
    - gym_asteroid_dodge.training.Practice: { spawn_interval: 1, max_rocks: 16 }

# `wide-tuned`
AsteroidDodgeWideLanding-v0:
  <<: *tuned
  n_timesteps: 4000000
  env_kwargs: { reward: sparse, landing_steps: 16, landing_reach: 10 }
  gamma: 0.97
  callback:
    - gym_asteroid_dodge.training.BestCheckpoint: { by: last, every: 250000, episodes: 50 }

# `pixels`
AsteroidDodgePixels-v0:
  <<: *tuned
  n_timesteps: 1000000
  env_kwargs: { reward: sparse }
  learning_rate: lin_0.002
  n_steps: 16
  batch_size: 1024
  gamma: 0.9
  vec_env_wrapper:
    - gym_asteroid_dodge.training.native_batch: { games_per_env: 16 }
  callback:
    - gym_asteroid_dodge.training.BestCheckpoint: { by: last, every: 200000, episodes: 20 }
    - gym_asteroid_dodge.training.Practice: { spawn_interval: 2 }

# `deep-sets`: the Flat observation, with one encoder for all rocks. Its inputs are the paddle's x and a rock's 4 values.
AsteroidDodge-v0:
  <<: *tuned
  n_timesteps: 20000000
  env_kwargs: { reward: sparse }
  policy_kwargs: "dict(features_extractor_class=get_class_by_name('gym_asteroid_dodge.training.DeepSet'), features_extractor_kwargs=dict(context=1, slots=16, centres=[0.5, 0.5, 0.5, 0, 0.75], scales=[8, 8, 4, 1, 4]), net_arch=[64, 64], activation_fn=nn.ReLU, optimizer_kwargs=dict(fused=True, eps=1e-5))"
  gamma: 0.8
  ent_coef: 0.02
  callback:
    - gym_asteroid_dodge.training.BestCheckpoint: { by: last, every: 1000000, episodes: 20 }
    - gym_asteroid_dodge.training.Practice: { spawn_interval: 2 }

# `hrl-route`: 2 million environment steps for the worker, and 18 million for the manager, at 16 per decision.
AsteroidDodgeLandingWorker-v0: &route
  <<: *tuned
  n_timesteps: 2000000
  env_kwargs: {}
  callback:
    - gym_asteroid_dodge.training.BestCheckpoint: { by: last, every: 500000, episodes: 20 }

AsteroidDodgeRouteManager-v0:
  <<: *route
  n_timesteps: 1125000
  batch_size: 256
  ent_coef: 0.01
  vec_env_wrapper:
    - gym_asteroid_dodge.training.native_batch: { games_per_env: 4 }
  callback:
    - gym_asteroid_dodge.training.BestCheckpoint: { by: last, every: 62500, episodes: 20 }

# `route-flat`
AsteroidDodgeRouteLanding-v0:
  <<: *route
  n_timesteps: 20000000
  gamma: 0.99
  callback:
    - gym_asteroid_dodge.training.BestCheckpoint: { by: last, every: 1000000, episodes: 20 }

# `breakout-tuned`
PaddleBreakoutFeatures-v0: &breakout
  <<: *tuned
  n_timesteps: 3000000
  env_kwargs: { features: landing, action_repeat: 4 }
  n_steps: 64
  gamma: 0.99
  ent_coef: 0.01
  vec_env_wrapper:
    - gym_asteroid_dodge.training.native_batch: { games_per_env: 16 }
    - gym_asteroid_dodge.training.CapReward: { max_reward: 0 }
  callback:
    - gym_asteroid_dodge.training.BestCheckpoint: { by: score, every: 500000, episodes: 100 }

# `breakout-pixels`: the poster's five-layer network. The ball and its trail are a few faint pixels in the first two
# channels, and the bricks are hundreds in the third, which would dominate without `channel_scales`.
PaddleBreakoutPixels-v0:
  <<: *breakout
  n_timesteps: 1200000
  env_kwargs: { action_repeat: 4 }
  policy: CnnPolicy
  policy_kwargs: "dict(features_extractor_class=get_class_by_name('gym_asteroid_dodge.training.SmallCNN'), features_extractor_kwargs=dict(channel_scales=[16, 16, 0.1]), optimizer_kwargs=dict(fused=True, eps=1e-5))"
  learning_rate: lin_0.002
  n_steps: 32
  batch_size: 512
  gamma: 0.98
  vec_env_wrapper:
    - gym_asteroid_dodge.training.native_batch: { games_per_env: 4 }
    - gym_asteroid_dodge.training.CapReward: { max_reward: 0 }
  callback:
    - gym_asteroid_dodge.training.BestCheckpoint: { by: score, every: 300000, episodes: 20 }
