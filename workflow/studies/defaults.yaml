# The entropy sweep with every key at its default: 2 million steps in 8 environments, the best
# validated policy, and mean actions. Several other overlays reuse its runs.
name: defaults
systems: [lorenz, ks]
