# The hyperparameter search for the flat, pixels and wide tracks. Each algorithm gets an initial guess and five
# single changes. Selection is by validation score, so one test episode is enough. docs/benchmark.md has the method.
seeds: [101, 102]
episodes: 1
variants:
  flat, deep-sets PPO: &deep-sets
    agent: deep-sets
    steps: 100000
    hyperparams: &ppo
      n_envs: 2
      n_steps: 32
      batch_size: 256
      n_epochs: 8
      learning_rate: lin_0.003
      callback: &last [gym_asteroid_dodge.training.BestCheckpoint: { by: last, every: 1000000, episodes: 200 }]
  flat, deep-sets PPO, short rollouts: { <<: *deep-sets, hyperparams: { <<: *ppo, n_steps: 8, batch_size: 128 } }
  flat, deep-sets PPO, 4 epochs: { <<: *deep-sets, hyperparams: { <<: *ppo, n_epochs: 4 } }
  flat, deep-sets PPO, 16 epochs: { <<: *deep-sets, hyperparams: { <<: *ppo, n_epochs: 16 } }
  flat, deep-sets PPO, rate 0.001: { <<: *deep-sets, hyperparams: { <<: *ppo, learning_rate: lin_0.001 } }
  flat, deep-sets PPO, gamma 0.9: { <<: *deep-sets, hyperparams: { <<: *ppo, gamma: 0.9 } }

  flat, dense DQN: &dense
    agent: flat
    fast: true
    steps: 100000
    settings: { reward: sparse }
    hyperparams: &dqn
      n_envs: 16
      batch_size: 256
      learning_rate: lin_0.003
      gamma: 0.9
      exploration_fraction: 0.3
      exploration_final_eps: 0.02
      train_freq: 1
      target_update_interval: 1600
      vec_env_wrapper: gym_asteroid_dodge.training.native_batch
      callback: *last
  flat, dense DQN, 8 games: { <<: *dense, hyperparams: { <<: *dqn, n_envs: 8 } }
  flat, dense DQN, rate 0.001: { <<: *dense, hyperparams: { <<: *dqn, learning_rate: lin_0.001 } }
  flat, dense DQN, gamma 0.8: { <<: *dense, hyperparams: { <<: *dqn, gamma: 0.8 } }
  flat, dense DQN, gamma 0.95: { <<: *dense, hyperparams: { <<: *dqn, gamma: 0.95 } }
  flat, dense DQN, slow target: { <<: *dense, hyperparams: { <<: *dqn, target_update_interval: 6400 } }

  flat, deep-sets DQN: &set-dqn
    <<: *dense
    fast: false
    hyperparams: &set
      <<: *dqn
      policy_kwargs: "dict(features_extractor_class=get_class_by_name('gym_asteroid_dodge.training.DeepSet'), features_extractor_kwargs=dict(context=1, slots=16, centres=[0.5, 0.5, 0.5, 0, 0.75], scales=[8, 8, 4, 1, 4]), net_arch=[64, 64], optimizer_kwargs=dict(fused=True))"
  flat, deep-sets DQN, 8 games: { <<: *set-dqn, hyperparams: { <<: *set, n_envs: 8 } }
  flat, deep-sets DQN, rate 0.001: { <<: *set-dqn, hyperparams: { <<: *set, learning_rate: lin_0.001 } }
  flat, deep-sets DQN, gamma 0.8: { <<: *set-dqn, hyperparams: { <<: *set, gamma: 0.8 } }
  flat, deep-sets DQN, gamma 0.95: { <<: *set-dqn, hyperparams: { <<: *set, gamma: 0.95 } }
  flat, deep-sets DQN, slow target: { <<: *set-dqn, hyperparams: { <<: *set, target_update_interval: 6400 } }

  pixels, PPO: &pixels { agent: pixels, steps: 100000, hyperparams: &pixel-ppo { <<: *ppo, n_envs: 4 } }
  pixels, PPO, short rollouts: { <<: *pixels, hyperparams: { <<: *pixel-ppo, n_steps: 8, batch_size: 128 } }
  pixels, PPO, 4 epochs: { <<: *pixels, hyperparams: { <<: *pixel-ppo, n_epochs: 4 } }
  pixels, PPO, 16 epochs: { <<: *pixels, hyperparams: { <<: *pixel-ppo, n_epochs: 16 } }
  pixels, PPO, rate 0.001: { <<: *pixels, hyperparams: { <<: *pixel-ppo, learning_rate: lin_0.001 } }
  pixels, PPO, gamma 0.8: { <<: *pixels, hyperparams: { <<: *pixel-ppo, gamma: 0.8 } }

  pixels, DQN: &pixel-dqn { <<: *dense, fast: false, settings: { reward: sparse, task: pixels } }
  pixels, DQN, 8 games: { <<: *pixel-dqn, hyperparams: { <<: *dqn, n_envs: 8 } }
  pixels, DQN, rate 0.001: { <<: *pixel-dqn, hyperparams: { <<: *dqn, learning_rate: lin_0.001 } }
  pixels, DQN, gamma 0.8: { <<: *pixel-dqn, hyperparams: { <<: *dqn, gamma: 0.8 } }
  pixels, DQN, gamma 0.95: { <<: *pixel-dqn, hyperparams: { <<: *dqn, gamma: 0.95 } }
  pixels, DQN, slow target: { <<: *pixel-dqn, hyperparams: { <<: *dqn, target_update_interval: 6400 } }

  wide, PPO: &wide { agent: wide-tuned, steps: 100000, hyperparams: *ppo }
  wide, PPO, short rollouts: { <<: *wide, hyperparams: { <<: *ppo, n_steps: 8, batch_size: 128 } }
  wide, PPO, 4 epochs: { <<: *wide, hyperparams: { <<: *ppo, n_epochs: 4 } }
  wide, PPO, 16 epochs: { <<: *wide, hyperparams: { <<: *ppo, n_epochs: 16 } }
  wide, PPO, rate 0.001: { <<: *wide, hyperparams: { <<: *ppo, learning_rate: lin_0.001 } }
  wide, PPO, gamma 0.9: { <<: *wide, hyperparams: { <<: *ppo, gamma: 0.9 } }

  wide, DQN: &wide-dqn
    <<: *dense
    agent: quick
    settings: { reward: sparse, paddle_width: 7, landing_steps: 16, landing_reach: 10 }
  wide, DQN, 8 games: { <<: *wide-dqn, hyperparams: { <<: *dqn, n_envs: 8 } }
  wide, DQN, rate 0.001: { <<: *wide-dqn, hyperparams: { <<: *dqn, learning_rate: lin_0.001 } }
  wide, DQN, gamma 0.8: { <<: *wide-dqn, hyperparams: { <<: *dqn, gamma: 0.8 } }
  wide, DQN, gamma 0.95: { <<: *wide-dqn, hyperparams: { <<: *dqn, gamma: 0.95 } }
  wide, DQN, slow target: { <<: *wide-dqn, hyperparams: { <<: *dqn, target_update_interval: 6400 } }
