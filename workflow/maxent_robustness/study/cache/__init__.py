"""Cache keys of results: digests of job specifications, source code and data files."""
