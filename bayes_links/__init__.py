"""Bayesian dose-response and binary regression."""

import lazy_loader

# Names load on first use, so that maximum likelihood never waits for ArviZ or PyMC.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
