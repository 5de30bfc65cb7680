"""The job types, and the functions that compute their outputs."""
