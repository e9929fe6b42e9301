# Selects the Landing observation's default size, with the `quick` recipe. Names are steps by positions.
seeds: [1, 2, 3]
episodes: 400
variants:
  8 by 9: { agent: quick }
  4 by 5: { agent: quick, settings: { landing_steps: 4, landing_reach: 2 } }
  16 by 17: { agent: quick, settings: { landing_steps: 16, landing_reach: 8 } }
