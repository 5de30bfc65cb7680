# The replication of the published study; docs/authors-settings.md has the source of its settings.
# Below `systems`, every key is shown at its default, which applies where an entry sets no value.
# docs/configuration.md has the limits.
# Keep your changes in a small overlay: snakemake -c all --configfile mine.yaml

name: poster                        # outputs go to results/<name>/

# Built-in names, or mappings that may also set any key below for one system:
#   {name: pendulum, env: Pendulum-v1, options: {g: 9.81}, training: {steps: 300_000}}
# An overlay with its own `systems`, such as [lorenz, ks], uses nothing of these two entries.
systems:
  - name: lorenz
    env: lorenz
    overridable: true               # a key that you change below, or set in an overlay, applies here too
    options: {start: 1}
    training:
      steps: 1_000_000
      environments: 1
      rollout_steps: 2048
      alpha_decay_fraction: 0.25
      validation_interval: 10_000   # only the resolution of the curves, since the last policy is used
    evaluation: {policy: last, actions: sampled}
  - name: ks
    env: ks
    overridable: true
    options:                        # the first four were fitted to the thesis's figures at alpha 0
      state_cost: distance
      control_penalty: 0.002
      gain: 15.625
      observation_scale: 10
      actuators: [-0.171875, 2.578125, 5.328125, 8.078125, 10.828125, 13.234375, 15.984375, 18.734375]
      sensors: [1.203125, 3.953125, 6.703125, 9.453125, 12.203125, 14.609375, 17.359375, 20.109375]
    training:
      steps: 2_000_000
      environments: 1
      rollout_steps: 2048
      alpha_decay_fraction: 0.25
      validation_interval: 20_000
    evaluation: {policy: last, actions: sampled}

alphas: [0, 0.0001, 0.001, 0.01, 0.02]  # PPO's entropy coefficient, or SAC's temperature
# Or compare something else. The first value or treatment is the reference:
#   sweep: {setting: learning_rate, values: [0.0003, 0.001]}
#   treatments: [{name: plain}, {name: wide, hidden: [256, 256]}]
seeds: 10                           # a count from 0, or a list

training:
  algorithm: ppo                    # or sac. Two values after "auto is" are PPO's and SAC's
  learner: native                   # or sb3, or file.py:Class for your own; see docs/training.md
  adapt_to_system: auto             # auto is true for your own systems with the native learner. On a
                                    # regulation problem it gives the defaults marked "adapted"; see docs/training.md
  alpha: null                       # where `alphas` is not the axis; null is 0, and for SAC auto (tuned)
  steps: auto                       # auto is 2_000_000 or 200_000, rounded up to whole batches
  alpha_schedule: auto              # auto is linear (to zero at the fraction below) or constant
  alpha_decay_fraction: 0.2
  hidden: [64, 64]                  # widths of the actor, and of each separate critic
  activation: auto                  # auto is tanh or relu
  initial_log_std: 0                # of the actions, in their unit: half the range, or see scale_actions
  environments: 8                   # stepped side by side
  rollout_steps: auto               # of each environment, between updates; auto is 256 or 8
  minibatch_size: auto              # auto is 64 (adapted: up to 512) or 256
  learning_rate: auto               # Adam's; auto is 0.0003 or 0.001
  learning_rate_schedule: auto      # auto is constant (adapted: linear, to zero at the last step)
  adam_epsilon: auto                # auto is 1e-5 or 1e-8
  discount: auto                    # of the critic's values; auto is 0.99, but 0.95 for SAC on built-in systems
                                    # (adapted: closer to 1 if the system responds slowly)
  observation_noise: 0              # in training and validation, in the evaluation's units and weights
  weight_decay: 0                   # decoupled, on the actor's weights and biases
  max_norm_product: null            # a bound on the product of the actor's spectral norms
  normalise_observations: auto      # auto is false for built-in systems and true for others
  normalise_rewards: auto           # likewise, but true for SAC; reported costs are always raw
  bootstrap_timeouts: auto          # as the last; adds the critic's value where a time limit cuts in
  validation_interval: auto         # steps between scores, which pick the best; auto is 40_000 or 5_000 (built in: 2_000)
  validation_episodes: 16
  validation_discount: auto         # auto is 1; on built-in systems it is `discount`, or 0.99 for SAC
  snapshots: 10                     # policies kept for the measures along training
  # Aids. auto is off (adapted: on)
  scale_actions: auto               # measures the centre and the unit of each action
  scale_observations: auto          # keeps runaway episodes out of the normalisation
  compress_values: auto             # the critics predict the logarithm of large values
  runaway_factor: auto              # ends a training episode at this multiple of the initial cost; on is 30
  # Memory and faults; see docs/scenarios.md
  history: 1                        # observations that the policy gets, with the actions between them
  disturbances: []                  # they act together, as in {kind: action_delay, level: [1, 2]}
  action_change_penalty: 0          # added cost of the squared change of each action, in half-ranges
  asymmetric_critic: auto           # the critics see the true state; auto is on with any of these three
  # PPO alone
  epochs: 10                        # passes over each batch
  gae_lambda: auto                  # auto is 0.95 (adapted: 0.98)
  clip_range: 0.2                   # of the probability ratio
  value_coefficient: 0.5            # weight of the critic's squared error
  max_gradient_norm: 0.5            # over both networks together
  # SAC alone
  replay_size: 1_000_000            # steps that the buffer holds
  warm_up_steps: 2000               # before the first update; they also fix the rewards' scale
  updates_per_step: 1
  target_smoothing: auto            # tau: how far the target critics move; auto is 0.005 (adapted: 0.02)
  target_entropy: auto              # that a tuned alpha aims at; auto is minus the number of actions

evaluation:
  noise: auto                       # standard deviations of the sensor noise; 0 is always added. auto is
                                    # [0.05, 0.1, 0.2] if built in, else [0.02, 0.05, 0.1, 0.2, 0.5] of the spread
  verdict_noise: auto               # the level that verdicts use; auto is the one nearest to 0.1
  noise_units: auto                 # observation, or spread (each sensor's standard deviation under random
                                    # actions); auto is observation for every level that you give
  noise_weights: 1                  # per sensor, times each level: [1, 1, 0.1], or {speed: 5}
  set_points: []                    # names or indices of inputs that are no sensors, and get no noise
  disturbances: []                  # such as {kind: delay, levels: [1, 3]}; see docs/disturbances.md
  scenario: []                      # a list like training.disturbances; if set, it decides the ranking
  episodes: 200                     # per policy, start and noise level
  actions: mean                     # or sampled
  policy: best                      # or last; switching trains nothing
  discount: auto                    # of the cost J; auto is 0.99 for built-in systems, 1 for others
  starts: auto                      # built-in equilibria to start from; auto is all but the target
  termination: auto                 # or failure, or success; auto is failure unless the costs show a goal
  requirements:
    max_failure_rate: 0.1           # for the 95% upper bound of a controller's failure rate
  nominal_action: auto              # of the `no control` baseline; auto is 0, or the bounds' midpoint if they exclude 0
  controlled_saving: 0.5            # share of the attainable saving over no control that a policy needs
  regulator_action_weight: auto     # added cost of |action|² in the regulator's design; auto is 1 if built in

measures:
  episodes: 32                      # noise-free episodes whose states the derivatives are taken at
  rollout_episodes: 8               # per perturbation, per snapshot, and for the prediction
  perturbations: 32                 # directions for the Hessian trace
  perturbation_size: 0.003          # change of each weight
  score_episodes: 1000              # for hessian_trace_score
  extra: []                         # a job each: hessian_trace_score, or file.py:function

resources:                          # these never change a result
  threads: 1                        # processes that step your own environment
  step_seconds: 0.001               # of your own environment, for a cluster's time request
  environment_mb: 20                # of one copy of it, for the memory request
  check_first: true                 # try it for a few episodes where Snakemake runs, before any job
