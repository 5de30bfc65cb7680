"""Figures. Each function decorated with `@figure` in this package is drawn for the report."""
