# The training runs of the bundled agents.
seeds: [1, 2, 3, 4, 5]
episodes: 400
variants:
  flat: { agent: flat }
  hrl-reach: { agent: hrl-reach }
  hrl-full: { agent: hrl-full }
  hrl-compact: { agent: hrl-compact }
  tuned: { agent: tuned, seeds: [1, 2, 3] }
  wide-tuned: { agent: wide-tuned, seeds: [1, 2, 3] }
  pixels: { agent: pixels, seeds: [1, 2, 3] }
  deep-sets: { agent: deep-sets, seeds: [1, 2, 3] }
  random: { agent: random }
  stay: { agent: stay }
  planner: { agent: planner }
  hrl-route: { agent: hrl-route }
  route-random: { agent: route-random }
  route-planner: { agent: route-planner }
  breakout-random: { agent: breakout-random }
  breakout-q-linear: { agent: breakout-q-linear, seeds: &twenty [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20] }
  breakout-q-replay: { agent: breakout-q-replay, seeds: *twenty }
  breakout-sarsa: { agent: breakout-sarsa, seeds: *twenty }
  breakout-sarsa-lambda: { agent: breakout-sarsa-lambda, seeds: *twenty }
  breakout-q-network: { agent: breakout-q-network }
  breakout-policy-gradient: { agent: breakout-policy-gradient, seeds: *twenty }
  breakout-pixels: { agent: breakout-pixels, seeds: [1, 2, 3], episodes: 100 }
  breakout-tuned: { agent: breakout-tuned, seeds: [1, 2, 3] }
