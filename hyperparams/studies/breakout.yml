# The poster's comparison. Every algorithm stops at 2,000 episodes, or at its step limit in classic.yml or dqn.yml.
seeds: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20]
episodes: 100
variants:
  random: { agent: breakout-random }

  # The poster's configuration: its best features, no action repeat, unclipped rewards and the final weights.
  poster q-table:
    agent: breakout-q-table
    settings: { action_repeat: 1 }
    hyperparams: &poster { epsilon: 0.3, gamma: 0.993, step_size: 0.001, max_reward: null, by: last }
  poster q-linear: &linear { agent: breakout-q-linear, settings: { features: sides, action_repeat: 1 }, hyperparams: *poster }
  poster q-replay: { <<: *linear, agent: breakout-q-replay }
  poster sarsa: { <<: *linear, agent: breakout-sarsa }
  poster sarsa-lambda: { <<: *linear, agent: breakout-sarsa-lambda }
  poster policy-gradient: { <<: *linear, agent: breakout-policy-gradient }
  poster q-network:
    agent: breakout-q-network
    fast: true
    steps: 400000
    settings: { features: sides, action_repeat: 1 }
    hyperparams:
      exploration_initial_eps: 0.3
      exploration_final_eps: 0.3
      gamma: 0.993
      learning_rate: 0.001
      buffer_size: 10000
      target_update_interval: 500
      vec_env_wrapper: [gym_asteroid_dodge.training.native_batch: { games_per_env: 2 }]
      callback: [gym_asteroid_dodge.training.BestCheckpoint: { by: last, every: 40000, max_games: 2000 }]

  q-table: { agent: breakout-q-table }
  q-linear: { agent: breakout-q-linear }
  q-replay: { agent: breakout-q-replay }
  sarsa: { agent: breakout-sarsa }
  sarsa-lambda: { agent: breakout-sarsa-lambda }
  policy-gradient: { agent: breakout-policy-gradient }
  q-network: { agent: breakout-q-network, fast: true }

  # These two sweeps score each run's final weights, since selecting the best checkpoint would hide instability.
  λ=0: { agent: breakout-sarsa-lambda, hyperparams: { by: last, trace_decay: 0 } }
  λ=0.5: { agent: breakout-sarsa-lambda, hyperparams: { by: last, trace_decay: 0.5 } }
  λ=0.9: { agent: breakout-sarsa-lambda, hyperparams: { by: last, trace_decay: 0.9 } }
  λ=1: { agent: breakout-sarsa-lambda, hyperparams: { by: last, trace_decay: 1 } }

  no replay: { agent: breakout-q-linear, hyperparams: { by: last } }
  replay of 100: { agent: breakout-q-replay, hyperparams: { by: last, replay_size: 100 } }
  replay of 10,000: { agent: breakout-q-replay, hyperparams: { by: last, replay_size: 10000 } }
  replay of 1,000,000: { agent: breakout-q-replay, hyperparams: { by: last, replay_size: 1000000 } }

  tiles: { agent: breakout-sarsa }
  sides: { agent: breakout-sarsa, settings: { features: sides } }
  positions: { agent: breakout-sarsa, settings: { features: positions } }
  distances: { agent: breakout-sarsa, settings: { features: distances } }
  all continuous: { agent: breakout-sarsa, settings: { features: [positions, distances, interactions] } }
  zones (a forecast): { agent: breakout-sarsa, settings: { features: zones } }

comparisons:
  Poster settings:
    [random, poster q-table, poster q-linear, poster q-replay, poster sarsa, poster sarsa-lambda, poster policy-gradient, poster q-network]
  Poster replay: [poster q-linear, poster q-replay]
  Our settings: [q-linear, q-replay, sarsa, sarsa-lambda, policy-gradient, q-network, q-table, random]
  Trace decay: [λ=0, λ=0.5, λ=0.9, λ=1]
  Replay size: [no replay, replay of 100, "replay of 10,000", "replay of 1,000,000"]
  Feature set: [tiles, sides, positions, distances, all continuous, zones (a forecast)]
