action_repeat: 4
features: landing
task: features
