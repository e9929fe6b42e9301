seeds: [1, 2]
episodes: 4
variants:
  sarsa: { agent: breakout-sarsa, steps: 20000, hyperparams: { episodes: 2 } }
  pair: { agent: hrl-reach, steps: 400, seeds: [1], settings: { interval: 8 }, hyperparams: &small { policy_kwargs: "dict(net_arch=[4])" }, manager_hyperparams: *small }
  planner: { agent: planner, settings: { look_ahead: 2, paddle_width: 7 } }
  mine: { function: "method:train", arguments: { offset: 1 } }
