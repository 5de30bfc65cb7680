"""Turns job tables into datasets ("cubes"), and datasets into effects, verdicts and rankings.

The results are numbers and typed outcomes. `reporting` turns them into sentences and figures.
"""
