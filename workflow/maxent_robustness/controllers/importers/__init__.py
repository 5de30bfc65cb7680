"""Readers that convert Stable-Baselines3, RL Zoo and PyTorch models to controllers."""
