name: defaults
alphas: [0.0, 0.0001, 0.001, 0.01, 0.02]
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
training:
  learner: native
  alpha: 0.0
  steps: 2000000
  alpha_schedule: linear
  alpha_decay_fraction: 0.2
  hidden: [64, 64]
  activation: tanh
  initial_log_std: 0.0
  environments: 8
  rollout_steps: 256
  minibatch_size: 64
  epochs: 10
  learning_rate: 0.0003
  learning_rate_schedule: constant
  adam_epsilon: 1.0e-05
  discount: 0.99
  gae_lambda: 0.95
  clip_range: 0.2
  value_coefficient: 0.5
  max_gradient_norm: 0.5
  normalise_observations: false
  normalise_rewards: false
  bootstrap_timeouts: false
  validation_interval: 40000
  validation_episodes: 16
  validation_discount: auto
  snapshots: 10
  observation_noise: 0.0
  weight_decay: 0.0
  max_norm_product: null
evaluation:
  noise_units: observation
  actions: mean
  policy: best
  discount: 0.99
  noise_weights: 1.0
  episodes: 200
  noise: [0.05, 0.1, 0.2]
  verdict_noise: 0.1
  termination: auto
  controlled_saving: 0.5
  regulator_action_weight: 1.0
  disturbances: []
measures:
  episodes: 32
  rollout_episodes: 8
  perturbations: 32
  perturbation_size: 0.003
  score_episodes: 1000
  extra: []
resources:
  threads: 1
  step_seconds: 0.001
  environment_mb: 20.0
  check_first: true
systems:
- name: lorenz
  evaluation:
    starts: [2, 1]
  env: lorenz
  options:
    time_step: 0.05
    max_episode_steps: 200
    start: 2
    target: 0
    start_noise: 0.1
    gain: 100.0
    control_penalty: 0.0
    sigma: 10.0
    rho: 28.0
    beta: 2.6666666666666665
    substeps: 5
    observation_scale: 50.0
- name: ks
  evaluation:
    starts: [2, 1, 3]
  env: ks
  options:
    time_step: 0.05
    max_episode_steps: 200
    start: 2
    target: 0
    start_noise: 0.1
    gain: 10.0
    control_penalty: 0.0
    length: 22.0
    points: 64
    substeps: 1
    actuators: 8
    actuator_width: 0.4
    sensors: 8
    sensor_width: 0.4
    observation_scale: 8.0
