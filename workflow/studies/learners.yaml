# Our learner beside Stable-Baselines3's, at a reduced budget. Needs the sb3 extra.
name: learners
systems:
  - {name: native, env: ks}
  - {name: sb3, env: ks, training: {learner: sb3}}
alphas: [0]
seeds: 5
training:
  steps: 300_000
