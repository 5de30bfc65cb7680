# The policies of defaults.yaml under other disturbances. After that study it trains nothing.
name: disturbances
systems: [lorenz, ks]
evaluation:
  disturbances:
    - {kind: sensor_noise, levels: [0.02]}
    - {kind: bias, levels: [0.05, 0.1]}
    - {kind: worst_case, levels: [0.1]}
    - {kind: delay, levels: [1, 3]}
    - {kind: dropout, levels: [0.3, 0.6]}
    - {kind: actuator_noise, levels: [0.1, 0.3]}
    - {kind: parameter, option: gain, name: gain, levels: [-0.5, 0.5]}
