# Where the predicted excess risk stops holding. It reuses the runs of defaults.yaml.
name: small-noise
systems: [lorenz, ks]
alphas: [0, 0.02]
evaluation:
  noise: [0.005, 0.01, 0.025, 0.05, 0.1, 0.2]
