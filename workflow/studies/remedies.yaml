# What does make a controller robust. After defaults.yaml, plain and entropy train nothing.
# The combinations were tuned on the seeds 100 and 101.
name: remedies
systems: [lorenz, ks]
evaluation: {noise: [0.1]}
treatments:
  - {name: plain}
  - {name: entropy, alpha: 0.01}
  - {name: noise, observation_noise: 0.1}
  - {name: decay, weight_decay: 0.05}
  - {name: bound, max_norm_product: 4}
  - {name: small, hidden: [16]}
  - {name: linear, hidden: []}
  - &annealed
    name: noise + linear
    hidden: []
    observation_noise: 0.1
    normalise_rewards: true
    learning_rate_schedule: linear
    validation_episodes: 64
  - <<: *annealed
    name: noise + small + decay
    hidden: [16]
    weight_decay: 0.05
  - <<: *annealed
    name: noise + large batches
    hidden: [32, 32]
    steps: 6_000_000
    environments: 64
    minibatch_size: 512
    learning_rate: 0.001
    discount: 0.95
    validation_discount: 0.99
    validation_interval: 200_000
    validation_episodes: 512
