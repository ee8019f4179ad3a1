"""Optimisation, finite differences, quadrature and importance sampling, on batches of points."""
