# The agents of `asteroid-dodge train`. Each lists its components' recipes in order, as FILE/KEY in this directory.

flat: [dqn/AsteroidDodge-v0]
hrl-reach: [dqn/AsteroidDodgeReachWorker-v0, dqn/AsteroidDodgeReachManager-v0]
hrl-full: [dqn/AsteroidDodgeFullWorker-v0, dqn/AsteroidDodgeFullManager-v0]
hrl-compact: [dqn/AsteroidDodgeCompactWorker-v0, dqn/AsteroidDodgeCompactManager-v0]

tuned: [ppo/AsteroidDodgeLanding-v0]
wide-tuned: [ppo/AsteroidDodgeWideLanding-v0]
pixels: [ppo/AsteroidDodgePixels-v0]
deep-sets: [ppo/AsteroidDodge-v0]
hrl-route: [ppo/AsteroidDodgeLandingWorker-v0, ppo/AsteroidDodgeRouteManager-v0]

# Not bundled: the fastest recipes, each worker alone on random subgoals, and the compact view with no subgoal.
quick: [dqn/AsteroidDodgeLanding-v0]
quick-ppo: [ppo_quick/AsteroidDodgeLanding-v0]
worker-reach: [dqn/AsteroidDodgeReachWorker-v0]
worker-full: [dqn/AsteroidDodgeFullWorker-v0]
worker-compact: [dqn/AsteroidDodgeCompactWorker-v0]
nearby: [dqn/AsteroidDodgeNearby-v0]

# Not bundled: the flat baseline for Route, and Route's workers alone.
route-flat: [ppo/AsteroidDodgeRouteLanding-v0]
worker-landing: [ppo/AsteroidDodgeLandingWorker-v0]
worker-landing-dqn: [dqn/AsteroidDodgeLandingWorker-v0]

# Not bundled: RL Zoo's other algorithms.
landing-a2c: [a2c/AsteroidDodgeLanding-v0]
landing-qrdqn: [qrdqn/AsteroidDodgeLanding-v0]
flat-qrdqn: [qrdqn/AsteroidDodge-v0]

breakout-q-table: [classic/q-table]
breakout-q-linear: [classic/q-linear]
breakout-q-replay: [classic/q-replay]
breakout-sarsa: [classic/sarsa]
breakout-sarsa-lambda: [classic/sarsa-lambda]
breakout-policy-gradient: [classic/policy-gradient]
breakout-q-network: [dqn/PaddleBreakoutFeatures-v0]
breakout-pixels: [ppo/PaddleBreakoutPixels-v0]
breakout-tuned: [ppo/PaddleBreakoutFeatures-v0]
