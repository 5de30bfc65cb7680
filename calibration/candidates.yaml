# The KS settings that search.py tries, at alpha 0 only. Each round was chosen from the results of
# the rounds before it. `seeds` is 1 unless it is given.
shared:
  env: ks
  training: {environments: 1, rollout_steps: 2048, validation_interval: 10_000, validation_episodes: 1}
  options:
    actuators: [-0.171875, 2.578125, 5.328125, 8.078125, 10.828125, 13.234375, 15.984375, 18.734375]
    sensors: [1.203125, 3.953125, 6.703125, 9.453125, 12.203125, 14.609375, 17.359375, 20.109375]
    state_cost: squared_distance
    observation_scale: 8
    control_penalty: 0

candidates:
  # Round 1: both costs, a control penalty, and sensors that integrate with dx (scale 8 / dx = 23.3).
  - {gain: 7, state_cost: distance, observation_scale: 16}
  - {gain: 4, state_cost: distance, observation_scale: 23.3}
  - {gain: 40}
  - {gain: 15.625, control_penalty: 0.1}
  - {gain: 7, control_penalty: 1}
  - {gain: 7, observation_scale: 23.3, control_penalty: 0.3}
  # Round 2: longer steps and episodes, which raised the KL divergence in the pilot.
  - {gain: 20, state_cost: distance, observation_scale: 12}
  - {gain: 7, state_cost: distance, time_step: 0.1}
  - {gain: 4, state_cost: distance, time_step: 0.2}
  - {gain: 4, time_step: 0.25}
  - {gain: 10, time_step: 0.15}
  - {gain: 7, max_episode_steps: 1000}
  - {gain: 1.5625, observation_scale: 23.3}
  - {gain: 15.625, state_cost: distance, observation_scale: 4}
  # Round 3: the gain of the thesis's Figure 3.2, and a small penalty, which lowers the norms.
  - {gain: 7}
  - {gain: 20, state_cost: distance, observation_scale: 10}
  - {gain: 10, state_cost: distance, observation_scale: 16, control_penalty: 0.003}
  - {gain: 15.625, state_cost: distance, observation_scale: 16, control_penalty: 0.003}
  - {gain: 7, state_cost: distance, observation_scale: 23.3, control_penalty: 0.02}
  - {gain: 15.625, observation_scale: 16, control_penalty: 0.02}
  # Round 4: between the best settings so far.
  - {gain: 15.625, state_cost: distance, observation_scale: 10, control_penalty: 0.002, seeds: 3}
  - {gain: 12.5, state_cost: distance, observation_scale: 12, control_penalty: 0.002, seeds: 3}
  # Round 5: only the KL divergence misses, so longer steps at a similar gain per step.
  - {gain: 7.8125, state_cost: distance, time_step: 0.1, control_penalty: 0.008}
  - {gain: 4, state_cost: distance, time_step: 0.2, observation_scale: 6, control_penalty: 0.03}
  - {gain: 4, state_cost: distance, time_step: 0.3, observation_scale: 4, control_penalty: 0.03}
  - {gain: 15.625, state_cost: distance, observation_scale: 10, control_penalty: 0.002, max_episode_steps: 100}
