name: poster
alphas: [0.0, 0.0001, 0.001, 0.01, 0.02]
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
training:
  learner: native
  alpha: null
  alpha_schedule: auto
  hidden: [64, 64]
  activation: auto
  initial_log_std: 0.0
  minibatch_size: auto
  epochs: 10
  learning_rate: auto
  learning_rate_schedule: constant
  adam_epsilon: auto
  discount: auto
  gae_lambda: 0.95
  clip_range: 0.2
  value_coefficient: 0.5
  max_gradient_norm: 0.5
  normalise_observations: auto
  normalise_rewards: auto
  bootstrap_timeouts: auto
  validation_episodes: 16
  validation_discount: auto
  snapshots: 10
  observation_noise: 0.0
  weight_decay: 0.0
  max_norm_product: null
  algorithm: ppo
  replay_size: 1000000
  warm_up_steps: 2000
  updates_per_step: 1.0
  target_smoothing: 0.005
  target_entropy: auto
evaluation:
  noise_units: auto
  discount: auto
  noise_weights: 1.0
  set_points: []
  episodes: 200
  starts: auto
  nominal_action: auto
  noise: auto
  verdict_noise: auto
  termination: auto
  requirements:
    max_failure_rate: 0.1
  controlled_saving: 0.5
  regulator_action_weight: auto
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
  training:
    steps: 1000000
    alpha_decay_fraction: 0.25
    environments: 1
    rollout_steps: 2048
    validation_interval: 10000
  evaluation:
    actions: sampled
    policy: last
  env: lorenz
  options:
    time_step: 0.05
    max_episode_steps: 200
    start: 1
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
  training:
    steps: 2000000
    alpha_decay_fraction: 0.25
    environments: 1
    rollout_steps: 2048
    validation_interval: 20000
  evaluation:
    actions: sampled
    policy: last
  env: ks
  options:
    time_step: 0.05
    max_episode_steps: 200
    start: 2
    target: 0
    start_noise: 0.1
    gain: 15.625
    control_penalty: 0.002
    length: 22.0
    points: 64
    substeps: 1
    actuators: [-0.171875, 2.578125, 5.328125, 8.078125, 10.828125, 13.234375, 15.984375,
      18.734375]
    actuator_width: 0.4
    sensors: [1.203125, 3.953125, 6.703125, 9.453125, 12.203125, 14.609375, 17.359375,
      20.109375]
    sensor_width: 0.4
    observation_scale: 10.0
    forcing_penalty: 0.0
    state_cost: distance
