"""Soft actor-critic (SAC), with the same updates as Stable-Baselines3."""
