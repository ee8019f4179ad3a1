"""What is derived from a fit: predictions, doses, tests and comparisons."""
