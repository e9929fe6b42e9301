# One recipe for each of RL Zoo's algorithms that we have tuned.
seeds: [1, 2, 3]
episodes: 400
variants:
  quick: { agent: quick }
  landing-qrdqn: { agent: landing-qrdqn }
  landing-a2c: { agent: landing-a2c }
  tuned: { agent: tuned }
  flat-qrdqn: { agent: flat-qrdqn }
