# SAC's temperatures against plain PPO. After defaults.yaml and sac.yaml it trains nothing.
name: sac-beside-ppo
systems:
  - name: lorenz
    env: lorenz
    treatments:
      - {name: PPO}
      - &lorenz {name: SAC at 0, algorithm: sac, alpha: 0, steps: 100_000}
      - {<<: *lorenz, name: SAC at 0.3, alpha: 0.3}
      - {<<: *lorenz, name: SAC at 1, alpha: 1}
      - {<<: *lorenz, name: SAC at 3, alpha: 3}
      - {<<: *lorenz, name: SAC at 10, alpha: 10}
  - name: ks
    env: ks
    treatments:
      - {name: PPO}
      - &ks {<<: *lorenz, steps: 150_000}
      - {<<: *ks, name: SAC at 0.3, alpha: 0.3}
      - {<<: *ks, name: SAC at 1, alpha: 1}
      - {<<: *ks, name: SAC at 3, alpha: 3}
      - {<<: *ks, name: SAC at 10, alpha: 10}
