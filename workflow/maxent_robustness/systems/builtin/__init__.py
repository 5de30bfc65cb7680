"""The built-in systems: Lorenz and Kuramoto-Sivashinsky."""
