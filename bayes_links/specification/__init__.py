"""Frozen descriptions of models, which both engines and every analysis read."""
