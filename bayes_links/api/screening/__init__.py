"""Fitting many assays at once."""
