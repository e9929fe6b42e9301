# What `asteroid-dodge agents` and the docs say of each bundled agent.
flat: The paper's DQN, which sees every rock and has no manager
hrl-reach: The paper's manager, over a worker that cannot see rocks
hrl-full: The paper's manager, over a worker that sees every rock
hrl-compact: The paper's best, whose worker sees the three lowest rocks
tuned: Our best, PPO on a map of where the rocks will land
wide-tuned: The same recipe, for a paddle that is 7 wide
pixels: PPO on a small image of the field
deep-sets: PPO on the plain observation, with no hand-made feature
random: Moves at random
stay: Stands still
planner: Works out exactly how to avoid every visible rock
hrl-route: A PPO manager that has found the route, over a dodging worker
route-random: Moves at random
route-planner: Is told the route, and dodges exactly
breakout-random: Moves at random
breakout-q-linear: The poster's linear Q-learning
breakout-q-replay: The poster's linear Q-learning with a replay memory
breakout-sarsa: The poster's linear SARSA
breakout-sarsa-lambda: The poster's linear SARSA with eligibility traces
breakout-q-network: The poster's Q-learning with a neural network
breakout-policy-gradient: The poster's policy gradient, REINFORCE
breakout-pixels: PPO with the poster's five-layer network, on a small image
breakout-tuned: Our best, PPO on a forecast of where the ball will land
