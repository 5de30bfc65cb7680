"""Controllers: MLP policies, Python callables and the linear-quadratic regulator."""
