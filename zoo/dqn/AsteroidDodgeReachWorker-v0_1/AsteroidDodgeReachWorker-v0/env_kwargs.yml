task: reach
