algo: ppo
env: PaddleBreakoutFeatures-v0
env_kwargs:
  action_repeat: 4
  features: landing
  task: features
seed: 2
