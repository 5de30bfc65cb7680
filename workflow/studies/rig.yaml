# A cart-pole rig under realistic faults; see docs/scenarios.md. Run it from the project's root.
name: rig
systems: [{name: rig, env: "workflow/studies/rig.py:system"}]
seeds: 3
training:
  history: 12
  disturbances: &faults
    - {kind: sensor_noise, level: 0.001}
    - {kind: action_delay, level: [1, 2]}
    - {kind: parameter, option: cart_mass, level: [-0.2, 0.2]}
    - {kind: parameter, option: pole_mass, level: [-0.2, 0.2]}
    - {kind: parameter, option: friction, level: [-0.2, 0.2]}
  steps: 12_000_000
  environments: 32
  epochs: 2
  validation_episodes: 512
  validation_interval: 1_000_000
# Without the entropy bonus, exploration shrinks, and the late updates raise the cost.
treatments: [{name: learned, alpha: 0.12, alpha_schedule: constant}]
evaluation:
  noise: [0.001]
  episodes: 1000
  scenario: *faults
  requirements: {max_failure_rate: 0.01}
