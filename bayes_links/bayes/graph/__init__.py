"""The PyMC model: priors, named parameters, predictor, risk and observations."""
