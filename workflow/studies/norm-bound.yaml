# Does a low norm product cause a low risk? The first value, no bound, is alpha 0 of defaults.yaml.
name: norm-bound
systems: [lorenz, ks]
evaluation: {noise: [0.1]}
sweep: {setting: max_norm_product, values: [null, 8, 4, 2]}
