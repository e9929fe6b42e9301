action_repeat: 4
features: tiles
task: features
