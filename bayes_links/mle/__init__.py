"""Maximum likelihood, on NumPy and SciPy alone."""
