reward: sparse
subgoal_bonus: 0.02
task: landing_worker
