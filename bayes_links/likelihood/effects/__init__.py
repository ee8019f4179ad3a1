"""Normal group effects on the predictor."""
