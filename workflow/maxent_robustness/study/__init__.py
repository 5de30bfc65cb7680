"""A study on disk: its jobs, their results, and the two engines that run them.

A result's path contains a digest of everything that it depends on. Snakemake (through
workflow/rules/) and `runner` run the same jobs into the same files.
"""
