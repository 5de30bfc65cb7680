"""Expand a config into jobs, and decide which of them must run."""
