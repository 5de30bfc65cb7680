# The replication's Lorenz at its largest entropy bonus, on 20 more seeds. docs/analysis-plan.md
# fixed their number before any of them ran.
name: lorenz-confirmation
alphas: [0, 0.02]
seeds: [10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29]
systems:
  - name: lorenz
    env: lorenz
    overridable: true
    options: {start: 1}
    training:
      steps: 1_000_000
      environments: 1
      rollout_steps: 2048
      alpha_decay_fraction: 0.25
      validation_interval: 10_000
    evaluation: {policy: last, actions: sampled}
