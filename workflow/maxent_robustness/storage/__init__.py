"""File storage: atomic writes, checksums, NetCDF, checkpoints and the user's cache."""
