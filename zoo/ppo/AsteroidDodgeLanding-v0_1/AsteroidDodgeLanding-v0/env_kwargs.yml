landing_reach: 6
landing_steps: 12
reward: sparse
task: landing
