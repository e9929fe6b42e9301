# The paper's open questions, using its recipes and the compiled DQN.
seeds: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20]
episodes: 400
variants:
  # The paper's agents, and each worker alone on random subgoals. The workers' recipes have a bonus of 0.04.
  flat: { agent: flat, fast: true }
  worker-reach: { agent: worker-reach, fast: true }
  hrl-reach: { agent: hrl-reach, fast: true }
  worker-full: { agent: worker-full, fast: true }
  hrl-full: { agent: hrl-full, fast: true }
  worker-compact: { agent: worker-compact, fast: true }
  hrl-compact: { agent: hrl-compact, fast: true }

  no subgoal: { agent: nearby, fast: true }
  worker, bonus 0: { agent: worker-compact, fast: true, settings: { subgoal_bonus: 0 } }
  manager, bonus 0: { agent: hrl-compact, fast: true, settings: { subgoal_bonus: 0 } }
  worker, bonus 0.005: { agent: worker-compact, fast: true, settings: { subgoal_bonus: 0.005 } }
  manager, bonus 0.005: { agent: hrl-compact, fast: true, settings: { subgoal_bonus: 0.005 } }
  worker, bonus 0.02: { agent: worker-compact, fast: true, settings: { subgoal_bonus: 0.02 } }
  manager, bonus 0.02: { agent: hrl-compact, fast: true, settings: { subgoal_bonus: 0.02 } }
  worker, bonus 0.1: { agent: worker-compact, fast: true, settings: { subgoal_bonus: 0.1 } }
  manager, bonus 0.1: { agent: hrl-compact, fast: true, settings: { subgoal_bonus: 0.1 } }

  worker-reach, K=1: { agent: worker-reach, fast: true, settings: { interval: 1 } }
  hrl-reach, K=1: { agent: hrl-reach, fast: true, settings: { interval: 1 } }
  worker-reach, K=2: { agent: worker-reach, fast: true, settings: { interval: 2 } }
  hrl-reach, K=2: { agent: hrl-reach, fast: true, settings: { interval: 2 } }
  worker-reach, K=4: { agent: worker-reach, fast: true, settings: { interval: 4 } }
  hrl-reach, K=4: { agent: hrl-reach, fast: true, settings: { interval: 4 } }
  worker-reach, K=8: { agent: worker-reach, fast: true, settings: { interval: 8 } }
  hrl-reach, K=8: { agent: hrl-reach, fast: true, settings: { interval: 8 } }
  worker-reach, K=32: { agent: worker-reach, fast: true, settings: { interval: 32 } }
  hrl-reach, K=32: { agent: hrl-reach, fast: true, settings: { interval: 32 } }

  worker-compact, K=1: { agent: worker-compact, fast: true, settings: { interval: 1 } }
  hrl-compact, K=1: { agent: hrl-compact, fast: true, settings: { interval: 1 } }
  worker-compact, K=2: { agent: worker-compact, fast: true, settings: { interval: 2 } }
  hrl-compact, K=2: { agent: hrl-compact, fast: true, settings: { interval: 2 } }
  worker-compact, K=4: { agent: worker-compact, fast: true, settings: { interval: 4 } }
  hrl-compact, K=4: { agent: hrl-compact, fast: true, settings: { interval: 4 } }
  worker-compact, K=8: { agent: worker-compact, fast: true, settings: { interval: 8 } }
  hrl-compact, K=8: { agent: hrl-compact, fast: true, settings: { interval: 8 } }
  worker-compact, K=32: { agent: worker-compact, fast: true, settings: { interval: 32 } }
  hrl-compact, K=32: { agent: hrl-compact, fast: true, settings: { interval: 32 } }

  # In joint training the worker learns from up to 16 x 50,000 more steps, which its control gets before it is frozen.
  joint training: { agent: hrl-compact, fast: true, joint: true }
  frozen, same steps: { agent: hrl-compact, fast: true, steps: 1400000, manager_steps: 50000 }
  learned features: { agent: hrl-compact, fast: true, settings: { manager_observation: flat } }
  reach, learned features: { agent: hrl-reach, fast: true, settings: { manager_observation: flat } }

  # Appendix A omits the untuned hyperparameters. We use SB3's exploration fraction and a third of the buffer size.
  sparse reward:
    agent: flat
    fast: true
    settings: { reward: sparse }
    hyperparams: &untuned { exploration_fraction: 0.1, buffer_size: 50000, replay_buffer_kwargs: dict(copies=1) }
  alive bonus: { agent: flat, fast: true, settings: { reward: alive }, hyperparams: *untuned }
  shaping: { agent: flat, fast: true, hyperparams: *untuned }

  wide, no subgoal: { agent: nearby, fast: true, settings: { paddle_width: 7 } }
  wide, worker: { agent: worker-compact, fast: true, settings: { paddle_width: 7 } }
  wide, manager: { agent: hrl-compact, fast: true, settings: { paddle_width: 7 } }

  look-ahead 2: { agent: planner, seeds: [1], episodes: 2000, settings: { look_ahead: 2 } }
  look-ahead 4: { agent: planner, seeds: [1], episodes: 2000, settings: { look_ahead: 4 } }
  look-ahead 8: { agent: planner, seeds: [1], episodes: 2000, settings: { look_ahead: 8 } }
  look-ahead 16: { agent: planner, seeds: [1], episodes: 2000, settings: { look_ahead: 16 } }
  look-ahead 32: { agent: planner, seeds: [1], episodes: 2000, settings: { look_ahead: 32 } }
  wide, look-ahead 2: { agent: planner, seeds: [1], episodes: 2000, settings: { look_ahead: 2, paddle_width: 7 } }
  wide, look-ahead 4: { agent: planner, seeds: [1], episodes: 2000, settings: { look_ahead: 4, paddle_width: 7 } }
  wide, look-ahead 8: { agent: planner, seeds: [1], episodes: 2000, settings: { look_ahead: 8, paddle_width: 7 } }
  wide, look-ahead 16: { agent: planner, seeds: [1], episodes: 2000, settings: { look_ahead: 16, paddle_width: 7 } }
  wide, look-ahead 32: { agent: planner, seeds: [1], episodes: 2000, settings: { look_ahead: 32, paddle_width: 7 } }

comparisons:
  Reach worker: [worker-reach, hrl-reach]
  Full worker: [worker-full, hrl-full]
  Compact worker: [worker-compact, hrl-compact]
  Bonus: [no subgoal, "manager, bonus 0", "manager, bonus 0.005", "manager, bonus 0.02", hrl-compact, "manager, bonus 0.1"]
  K for the reach worker: [hrl-reach, "hrl-reach, K=1", "hrl-reach, K=2", "hrl-reach, K=4", "hrl-reach, K=8", "hrl-reach, K=32"]
  K for the compact worker: [hrl-compact, "hrl-compact, K=1", "hrl-compact, K=2", "hrl-compact, K=4", "hrl-compact, K=8", "hrl-compact, K=32"]
  Joint training: ["frozen, same steps", joint training, hrl-compact]
  Learned features: [hrl-compact, learned features]
  Learned features for reach: [hrl-reach, "reach, learned features"]
  Appendix A: [sparse reward, alive bonus, shaping, flat]
  Wide game: ["wide, no subgoal", "wide, worker", "wide, manager"]
  Look-ahead: [look-ahead 2, look-ahead 4, look-ahead 8, look-ahead 16, look-ahead 32]
  Wide look-ahead: ["wide, look-ahead 2", "wide, look-ahead 4", "wide, look-ahead 8", "wide, look-ahead 16", "wide, look-ahead 32"]
