# Ways to train without an entropy bonus, compared seed by seed. It shares sensitivity.yaml's runs.
name: variants
systems: [lorenz, ks]
treatments:
  - {name: plain}
  - {name: normalised rewards, normalise_rewards: true}
  - {name: annealed, learning_rate_schedule: linear}
