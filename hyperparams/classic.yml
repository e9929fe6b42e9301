# The algorithms of Berges, Pryzant and Rao's poster, with our hyperparameters. studies/breakout.yml has theirs.
# Training ends after `games` episodes or `n_timesteps` decisions, whichever comes first.

sarsa: &td
  env_id: PaddleBreakoutFeatures-v0
  env_kwargs: { features: tiles, action_repeat: 4 }
  n_timesteps: 2000000
  games: 2000
  epsilon: 0.3
  gamma: 0.9
  step_size: 0.003
  max_reward: 0 # any ball in play breaks bricks, so their rewards only add noise
  by: score
  every: 200 # episodes between validations
  episodes: 20

sarsa-lambda: { <<: *td, trace_decay: 0.5 }
q-linear: *td
q-replay: { <<: *td, replay_size: 10000, target_update: 500 }

q-table:
  <<: *td
  env_id: PaddleBreakoutGrid-v0
  env_kwargs: { action_repeat: 4 }
  step_size: 0.2

policy-gradient: { <<: *td, hidden: 16 }
