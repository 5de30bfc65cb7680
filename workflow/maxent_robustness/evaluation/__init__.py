"""Evaluates controllers, baselines included, under sensor noise and other disturbances."""
