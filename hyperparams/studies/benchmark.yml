# The benchmark's tracks; docs/benchmark.md has their rules. A baseline is a study variant with the best
# hyperparameters from tuning.yml or route-tuning.yml. Each uses its final weights, so validation does not count.

flat: &survival
  title: Flat
  env_id: AsteroidDodge-v0
  steps: 100000
  seeds: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
  episodes: 100
  step_limit: 20000 # ten times the default limit, which a good agent would nearly always reach
  scale: { floor: { agent: random }, ceiling: { agent: planner } }
  baselines:
    deep-sets-ppo:
      agent: deep-sets
      steps: 100000
      hyperparams: &ppo
        n_envs: 2
        n_steps: 32
        batch_size: 256
        n_epochs: 8
        learning_rate: lin_0.003
        callback: &last [gym_asteroid_dodge.training.BestCheckpoint: { by: last, every: 20000, episodes: 20 }]
    dense-dqn: &dense
      agent: flat
      fast: true
      steps: 100000
      settings: { reward: sparse }
      hyperparams: &dqn
        n_envs: 16
        batch_size: 256
        learning_rate: lin_0.003
        gamma: 0.95
        exploration_fraction: 0.3
        exploration_final_eps: 0.02
        train_freq: 1
        target_update_interval: 1600
        vec_env_wrapper: gym_asteroid_dodge.training.native_batch
        callback: *last
    deep-sets-dqn:
      <<: *dense
      fast: false
      hyperparams:
        <<: *dqn
        learning_rate: lin_0.001
        gamma: 0.9
        policy_kwargs: "dict(features_extractor_class=get_class_by_name('gym_asteroid_dodge.training.DeepSet'), features_extractor_kwargs=dict(context=1, slots=16, centres=[0.5, 0.5, 0.5, 0, 0.75], scales=[8, 8, 4, 1, 4]), net_arch=[64, 64], optimizer_kwargs=dict(fused=True))"

pixels:
  <<: *survival
  title: Pixels
  env_id: AsteroidDodgePixels-v0
  baselines:
    ppo: { agent: pixels, steps: 100000, hyperparams: { <<: *ppo, n_envs: 4, learning_rate: lin_0.001 } }
    dqn: { <<: *dense, fast: false, settings: { reward: sparse, task: pixels }, hyperparams: { <<: *dqn, gamma: 0.9 } }

wide:
  <<: *survival
  title: Wide paddle
  env_id: AsteroidDodgeWideLanding-v0
  other_ids: [AsteroidDodgeWide-v0]
  view_options: { landing_steps: 16, landing_reach: 10 }
  episodes: 400
  step_limit: 2000
  baselines:
    ppo: { agent: wide-tuned, steps: 100000, hyperparams: { <<: *ppo, gamma: 0.9 } }
    dqn:
      <<: *dense
      agent: quick
      settings: { reward: sparse, paddle_width: 7, landing_steps: 16, landing_reach: 10 }
    scripted: &scripted { function: "gym_asteroid_dodge.baselines.scripted:train" }

route:
  title: The Route
  env_id: AsteroidDodgeRouteLanding-v0
  other_ids: [AsteroidDodgeRoute-v0, AsteroidDodgeRouteManager-v0]
  steps: 300000
  seeds: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
  settings: { route_distribution: uniform }
  excluded_settings: { reward: stops }
  levels: { stops: [4, 8, 12] }
  by_seed: { route_seed: [1001, 1002, 1003, 1004, 1005, 1006, 1007, 1008, 1009, 1010] }
  episodes: 100
  step_limit: 2000
  scale: { floor: { agent: route-random }, ceiling: { agent: route-planner } }
  baselines:
    scripted: *scripted
    hrl-count: { function: "gym_asteroid_dodge.baselines.hrl_count:train", arguments: { worker_fraction: 0.8 } }
    ppo-count: { function: "gym_asteroid_dodge.baselines.ppo_count:train" }
    ppo-count-repeat:
      function: gym_asteroid_dodge.baselines.ppo_count:train
      arguments: { action_repeat: 4, num_envs: 16, gamma: 0.95, position_bins: 12, rollout_steps: 32 }
    option-critic: { function: "gym_asteroid_dodge.baselines.option_critic:train" }
    hrl-route:
      agent: hrl-route
      settings: { subgoal_bonus: 0.01 }
      steps: 209920
      hyperparams:
        <<: &route-ppo
          n_envs: 32
          n_steps: 16
          batch_size: 512
          n_epochs: 4
          ent_coef: 0.01
          vec_env_wrapper: gym_asteroid_dodge.training.native_batch
          callback: [gym_asteroid_dodge.training.BestCheckpoint: { by: last, every: 100000, episodes: 20 }]
        n_epochs: 8
        gamma: 0.85
        gae_lambda: 0.5
        ent_coef: 0.03
      manager_steps: 5632
      manager_hyperparams: { <<: *route-ppo, n_envs: 8, batch_size: 128, n_epochs: 8, learning_rate: lin_0.01 }
    ppo: { agent: route-flat, steps: 300000, hyperparams: { <<: *route-ppo, learning_rate: lin_0.001 } }
    ppo-repeat-4:
      agent: route-flat
      settings: { action_repeat: 4 }
      steps: 75000
      hyperparams: { <<: *route-ppo, n_envs: 16, batch_size: 256, gamma: 0.96, ent_coef: 0.03 }
    ppo-repeat-8:
      agent: route-flat
      settings: { action_repeat: 8 }
      steps: 37500
      hyperparams: { <<: *route-ppo, n_envs: 16, batch_size: 256, gamma: 0.976 }
