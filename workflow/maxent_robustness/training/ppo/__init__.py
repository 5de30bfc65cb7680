"""Proximal policy optimisation (PPO), with the same updates as Stable-Baselines3."""
