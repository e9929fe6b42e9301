subgoal_bonus: 0.04
task: compact
