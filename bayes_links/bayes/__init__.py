"""PyMC factories, priors, sampling and LOO."""
