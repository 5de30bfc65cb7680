"""The plants of the learning benchmark, and their reference costs."""
