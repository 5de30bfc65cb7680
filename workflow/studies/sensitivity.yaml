# Which findings survive which settings. The *-last entries reuse the runs of defaults.yaml.
name: sensitivity
alphas: [0, 0.001, 0.02]
systems:
  - {name: lorenz, env: lorenz}
  - {name: lorenz-last, env: lorenz, evaluation: {policy: last}}
  - {name: lorenz-constant-alpha, env: lorenz, training: {alpha_schedule: constant}}
  - {name: lorenz-normalised, env: lorenz, training: {normalise_rewards: true}}
  - {name: lorenz-annealed, env: lorenz, training: {learning_rate_schedule: linear}}
  - {name: ks, env: ks}
  - {name: ks-last, env: ks, evaluation: {policy: last}}
  - {name: ks-constant-alpha, env: ks, training: {alpha_schedule: constant}}
  - {name: ks-normalised, env: ks, training: {normalise_rewards: true}}
  - {name: ks-annealed, env: ks, training: {learning_rate_schedule: linear}}
  - {name: ks-authors-gain, env: ks, options: {gain: 1.5625}}  # 100 / 64
  # Two combinations, chosen after the entries above had been run.
  - name: ks-constant-last
    env: ks
    training: {alpha_schedule: constant}
    evaluation: {policy: last}
  - name: ks-constant-annealed
    env: ks
    training: {alpha_schedule: constant, learning_rate_schedule: linear}
