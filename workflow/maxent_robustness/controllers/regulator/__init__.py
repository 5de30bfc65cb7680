"""Linearisation of a system, and the design of its linear-quadratic regulator."""
