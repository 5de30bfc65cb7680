# A reduced form of defaults.yaml, which tries the workflow and is no replication: `make quick`.
name: quick
systems: [lorenz, ks]
alphas: [0, 0.02]
seeds: 5
training:
  steps: 400_000
  normalise_rewards: true  # without it, Lorenz needs about 800,000 steps to be controlled
  validation_interval: 20_000
evaluation:
  episodes: 100
