# The study on a Gymnasium environment.
name: pendulum
systems:
  - {name: pendulum, env: Pendulum-v1}
alphas: [0, 0.01, 0.1]
seeds: 5
training:
  steps: 300_000
  validation_interval: 20_000
