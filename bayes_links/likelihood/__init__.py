"""From parameters to log-likelihoods: predictor, mean curve, asymptotes, response and groups."""
