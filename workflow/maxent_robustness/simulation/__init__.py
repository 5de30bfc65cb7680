"""Runs a controller on a system under a list of disturbances, for evaluation and training."""
