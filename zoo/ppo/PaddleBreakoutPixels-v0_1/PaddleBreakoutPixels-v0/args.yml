algo: ppo
env: PaddleBreakoutPixels-v0
env_kwargs:
  action_repeat: 4
  task: pixels
seed: 3
