# The paper's seven components (its Tables 2 and 3). `ours` marks a value that the paper does not specify.

AsteroidDodge-v0: &paper
  n_timesteps: 600000
  policy: MlpPolicy
  policy_kwargs: "dict(net_arch=[64, 64], optimizer_kwargs=dict(fused=True))" # ours
  learning_rate: 0.001
  buffer_size: 150000
  batch_size: 64
  gamma: 0.99
  exploration_initial_eps: 1.0
  exploration_final_eps: 0.05
  exploration_fraction: 0.75
  train_freq: 4 # ours
  target_update_interval: 1000 # ours
  replay_buffer_class: "get_class_by_name('gym_asteroid_dodge.training.CollisionReplayBuffer')"
  replay_buffer_kwargs: "dict(copies=10)"
  vec_env_wrapper: gym_asteroid_dodge.training.native_batch
  callback:
    - gym_asteroid_dodge.training.BestCheckpoint: { by: reward, every: 5000, episodes: 20 }

AsteroidDodgeReachWorker-v0:
  <<: *paper
  n_timesteps: 200000
  callback:
    - gym_asteroid_dodge.training.BestCheckpoint: { by: in_region, every: 5000, episodes: 20 }

# The flat baseline for the hierarchy: the compact worker's recipe and view, with no subgoal.
AsteroidDodgeNearby-v0: &survival
  <<: *paper
  callback:
    - gym_asteroid_dodge.training.BestCheckpoint: { by: length, every: 5000, episodes: 20 }

AsteroidDodgeFullWorker-v0: &survival-worker
  <<: *survival
  env_kwargs: { subgoal_bonus: 0.04 } # ours, chosen to match the paper's time in region

AsteroidDodgeCompactWorker-v0: *survival-worker

AsteroidDodgeReachManager-v0:
  <<: *paper
  n_timesteps: 25000
  policy: gym_asteroid_dodge.training.MaskedDQNPolicy
  callback:
    - gym_asteroid_dodge.training.BestCheckpoint: { by: reward, every: 1000, episodes: 20 }

AsteroidDodgeFullManager-v0: &survival-manager
  <<: *paper
  n_timesteps: 50000
  policy: gym_asteroid_dodge.training.MaskedDQNPolicy
  callback:
    - gym_asteroid_dodge.training.BestCheckpoint: { by: length, every: 1000, episodes: 20 }

AsteroidDodgeCompactManager-v0: *survival-manager

# `quick`: our hyperparameters, which train in seconds.
AsteroidDodgeLanding-v0: &quick
  <<: *paper
  n_timesteps: 200000
  n_envs: 16
  learning_rate: lin_0.003
  batch_size: 512
  gamma: 0.9
  exploration_final_eps: 0.02
  exploration_fraction: 0.3
  train_freq: 1
  target_update_interval: 6400
  vec_env_wrapper:
    - gym_asteroid_dodge.training.native_batch: { games_per_env: 8 }
  callback:
    - gym_asteroid_dodge.training.BestCheckpoint: { by: length, every: 20000, episodes: 50 }

# `worker-landing-dqn`: the worker of baselines/hrl_count.py.
AsteroidDodgeLandingWorker-v0:
  <<: *quick
  env_kwargs: { interval: 32, subgoal_bonus: 0.1 }
  n_envs: 4
  batch_size: 256
  gamma: 0.95
  target_update_interval: 1600
  callback:
    - gym_asteroid_dodge.training.BestCheckpoint: { by: last, every: 100000, episodes: 20 }

# `breakout-q-network`: the poster's neural Q-learning, with our hyperparameters.
PaddleBreakoutFeatures-v0:
  n_timesteps: 300000
  n_envs: 16
  env_kwargs: { features: tiles, action_repeat: 4 }
  policy: MlpPolicy
  policy_kwargs: "dict(net_arch=[64, 64], optimizer_kwargs=dict(fused=True))"
  learning_rate: lin_0.002
  buffer_size: 100000
  batch_size: 256
  gamma: 0.95
  exploration_final_eps: 0.05
  exploration_fraction: 0.3
  train_freq: 1
  target_update_interval: 2000
  vec_env_wrapper:
    - gym_asteroid_dodge.training.native_batch: { games_per_env: 2 }
    - gym_asteroid_dodge.training.CapReward: { max_reward: 0 } # as in classic.yml
  callback:
    - gym_asteroid_dodge.training.BestCheckpoint: { by: score, every: 30000, episodes: 20, max_games: 2000 }
