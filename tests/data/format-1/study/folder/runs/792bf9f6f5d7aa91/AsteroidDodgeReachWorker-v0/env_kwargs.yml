interval: 8
task: reach
