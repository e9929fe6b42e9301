# The hyperparameter search for the route track, on a route that the track does not test. Each method gets an initial
# guess and five single changes, at the track's budget, and at a stop count where it begins to fail. Selection is by
# the last validation score, so one test episode is enough.
seeds: [101, 102]
episodes: 1
variants:
  hrl-count: &hrl
    function: gym_asteroid_dodge.baselines.hrl_count:train
    settings: { route_distribution: uniform, route_seed: 2, stops: 12 }
    arguments: &track { env_id: AsteroidDodgeRouteLanding-v0, steps: 300000 }
  hrl-count, bonus 0.05: { <<: *hrl, arguments: { <<: *track, bonus: 0.05 } }
  hrl-count, worker 0.8: { <<: *hrl, arguments: { <<: *track, worker_fraction: 0.8 } }
  hrl-count, rate 0.001: { <<: *hrl, arguments: { <<: *track, hyperparams: { learning_rate: lin_0.001 } } }
  hrl-count, gamma 0.97: { <<: *hrl, arguments: { <<: *track, hyperparams: { gamma: 0.97 } } }
  hrl-count, half the environments: { <<: *hrl, arguments: { <<: *track, hyperparams: { n_envs: 2 } } }

  ppo-count: &count
    function: gym_asteroid_dodge.baselines.ppo_count:train
    settings: &four { route_distribution: uniform, route_seed: 2, stops: 4 }
    arguments: *track
  ppo-count, bonus 0.1: { <<: *count, arguments: { <<: *track, bonus: 0.1 } }
  ppo-count, rate 0.006: { <<: *count, arguments: { <<: *track, learning_rate: 0.006 } }
  ppo-count, gamma 0.96: { <<: *count, arguments: { <<: *track, gamma: 0.96 } }
  ppo-count, lambda 0.97: { <<: *count, arguments: { <<: *track, gae_lambda: 0.97 } }
  ppo-count, 8 clock bins: { <<: *count, arguments: { <<: *track, clock_bins: 8 } }

  ppo-count-repeat: &repeat
    <<: *count
    settings: { <<: *four, stops: 8 }
    arguments: &by-four { <<: *track, action_repeat: 4, num_envs: 16, gamma: 0.95, position_bins: 12 }
  ppo-count-repeat, bonus 0.5: { <<: *repeat, arguments: { <<: *by-four, bonus: 0.5 } }
  ppo-count-repeat, rate 0.0012: { <<: *repeat, arguments: { <<: *by-four, learning_rate: 0.0012 } }
  ppo-count-repeat, gamma 0.98: { <<: *repeat, arguments: { <<: *by-four, gamma: 0.98 } }
  ppo-count-repeat, entropy 0.007: { <<: *repeat, arguments: { <<: *by-four, entropy: 0.007 } }
  ppo-count-repeat, long rollouts: { <<: *repeat, arguments: { <<: *by-four, rollout_steps: 32 } }

  option-critic: &options
    <<: *count
    function: gym_asteroid_dodge.baselines.option_critic:train
    env_id: AsteroidDodgeRouteLanding-v0
  option-critic, bonus 1: { <<: *options, arguments: { <<: *track, bonus: 1 } }
  option-critic, rate 0.006: { <<: *options, arguments: { <<: *track, learning_rate: 0.006 } }
  option-critic, 2 options: { <<: *options, arguments: { <<: *track, option_count: 2 } }
  option-critic, cost 0.1: { <<: *options, arguments: { <<: *track, deliberation_cost: 0.1 } }
  option-critic, repeat 2: { <<: *options, arguments: { <<: *track, action_repeat: 2 } }

  # The recipes without a bonus. This worker gets 70% of the budget.
  hrl-route: &hierarchy
    agent: hrl-route
    settings: { <<: *four, subgoal_bonus: 0.01 }
    steps: 209920
    hyperparams:
      <<: &ppo
        n_envs: 32
        n_steps: 16
        batch_size: 512
        n_epochs: 4
        ent_coef: 0.01
        vec_env_wrapper: gym_asteroid_dodge.training.native_batch
        callback: [gym_asteroid_dodge.training.BestCheckpoint: { by: last, every: 1000000, episodes: 20 }]
      n_epochs: 8
      gamma: 0.85
      gae_lambda: 0.5
      ent_coef: 0.03
    manager_steps: 5632
    manager_hyperparams: &manager { <<: *ppo, n_envs: 8, batch_size: 128, n_epochs: 8 }
  hrl-route, entropy 0.003: { <<: *hierarchy, manager_hyperparams: { <<: *manager, ent_coef: 0.003 } }
  hrl-route, entropy 0.03: { <<: *hierarchy, manager_hyperparams: { <<: *manager, ent_coef: 0.03 } }
  hrl-route, rate 0.001: { <<: *hierarchy, manager_hyperparams: { <<: *manager, learning_rate: lin_0.001 } }
  hrl-route, rate 0.01: { <<: *hierarchy, manager_hyperparams: { <<: *manager, learning_rate: lin_0.01 } }
  hrl-route, gamma 0.85: { <<: *hierarchy, manager_hyperparams: { <<: *manager, gamma: 0.85 } }

  ppo: &flat { agent: route-flat, settings: &two { <<: *four, stops: 2 }, steps: 300000, hyperparams: *ppo }
  ppo, entropy 0.003: { <<: *flat, hyperparams: { <<: *ppo, ent_coef: 0.003 } }
  ppo, entropy 0.03: { <<: *flat, hyperparams: { <<: *ppo, ent_coef: 0.03 } }
  ppo, rate 0.001: { <<: *flat, hyperparams: { <<: *ppo, learning_rate: lin_0.001 } }
  ppo, rate 0.01: { <<: *flat, hyperparams: { <<: *ppo, learning_rate: lin_0.01 } }
  ppo, gamma 0.97: { <<: *flat, hyperparams: { <<: *ppo, gamma: 0.97 } }

  ppo-repeat-4: &repeat-4
    agent: route-flat
    settings: { <<: *two, action_repeat: 4 }
    steps: 75000
    hyperparams: &ppo-4 { <<: *ppo, n_envs: 16, batch_size: 256, gamma: 0.96 }
  ppo-repeat-4, entropy 0.003: { <<: *repeat-4, hyperparams: { <<: *ppo-4, ent_coef: 0.003 } }
  ppo-repeat-4, entropy 0.03: { <<: *repeat-4, hyperparams: { <<: *ppo-4, ent_coef: 0.03 } }
  ppo-repeat-4, rate 0.001: { <<: *repeat-4, hyperparams: { <<: *ppo-4, learning_rate: lin_0.001 } }
  ppo-repeat-4, rate 0.01: { <<: *repeat-4, hyperparams: { <<: *ppo-4, learning_rate: lin_0.01 } }
  ppo-repeat-4, gamma 0.988: { <<: *repeat-4, hyperparams: { <<: *ppo-4, gamma: 0.988 } }

  ppo-repeat-8: &repeat-8
    agent: route-flat
    settings: { <<: *two, action_repeat: 8 }
    steps: 37500
    hyperparams: &ppo-8 { <<: *ppo-4, gamma: 0.92 }
  ppo-repeat-8, entropy 0.003: { <<: *repeat-8, hyperparams: { <<: *ppo-8, ent_coef: 0.003 } }
  ppo-repeat-8, entropy 0.03: { <<: *repeat-8, hyperparams: { <<: *ppo-8, ent_coef: 0.03 } }
  ppo-repeat-8, rate 0.001: { <<: *repeat-8, hyperparams: { <<: *ppo-8, learning_rate: lin_0.001 } }
  ppo-repeat-8, rate 0.01: { <<: *repeat-8, hyperparams: { <<: *ppo-8, learning_rate: lin_0.01 } }
  ppo-repeat-8, gamma 0.976: { <<: *repeat-8, hyperparams: { <<: *ppo-8, gamma: 0.976 } }
