"""Expensive measures that run on request. Each module defines a function with the module's name."""
