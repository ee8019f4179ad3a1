"""The default priors and the user's, each defined once for both samplers and for PyMC."""
