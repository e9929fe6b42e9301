action_repeat: 4
task: pixels
