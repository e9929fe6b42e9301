algo: dqn
env: PaddleBreakoutFeatures-v0
env_kwargs:
  action_repeat: 4
  features: tiles
  task: features
seed: 4
