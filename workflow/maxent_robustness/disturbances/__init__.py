"""Disturbances of a plant's sensors, actuators and parameters."""
