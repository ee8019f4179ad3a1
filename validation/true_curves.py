"""Simulated quantal studies with known benchmark doses. The top dose is 1."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import gammainc, ndtr

REPLICATES = 30
DESIGNS = {
    "4 groups of 50, halving": ([0, 0.25, 0.5, 1], 50),
    "4 groups of 60, thirds": ([0, 0.1, 1 / 3, 1], 60),
    "6 groups of 10, halving": ([0, 1 / 16, 1 / 8, 0.25, 0.5, 1], 10),
    "5 groups of 25, thirds": ([0, 0.03, 0.1, 0.3, 1], 25),
}


def compute_hill(dose, midpoint, slope):
    return dose**slope / (dose**slope + midpoint**slope)


# Each is a background, and the extra risk as a function of the dose.
TEST_CURVES = {
    "one-hit": (0.05, lambda d: -np.expm1(-d)),
    "Weibull": (0.02, lambda d: -np.expm1(-1.6 * d**2.5)),
    "log-probit": (0.1, lambda d: ndtr(np.log(np.maximum(2 * d, 1e-300)))),
    "steep": (0.04, lambda d: compute_hill(d, 0.55, 5)),
    "supralinear": (0.05, lambda d: 0.6 * d**0.7),
    "plateau at 50%": (0.05, lambda d: 0.5 * compute_hill(d, 0.2, 2)),
    "plateau at 30%": (0.02, lambda d: 0.3 * compute_hill(d, 0.15, 3)),
    "early threshold": (0.05, lambda d: np.maximum(d - 0.3, 0)),
    "late threshold": (0.1, lambda d: 1.5 * np.maximum(d - 0.6, 0)),
    "15% sensitive": (
        0.03,
        lambda d: 0.15 * compute_hill(d, 0.08, 4) + 0.85 * compute_hill(d, 0.9, 4),
    ),
    "25% sensitive": (
        0.08,
        lambda d: 0.25 * compute_hill(d, 0.12, 3) + 0.75 * compute_hill(d, 1.2, 5),
    ),
    "weak, linear": (0.05, lambda d: 0.15 * d),
    "weak, quadratic": (0.15, lambda d: 0.2 * d**2),
}
TUNING_CURVES = {
    "linear": (0.08, lambda d: 0.7 * d),
    "gamma": (0.03, lambda d: gammainc(3, 4 * d)),
    "log-logistic": (0.12, lambda d: compute_hill(d, 0.3, 1.5)),
    "saturating": (0.04, lambda d: 0.7 * compute_hill(d, 0.25, 1)),
    "plateau at 40%": (0.06, lambda d: 0.4 * compute_hill(d, 0.3, 4)),
    "threshold": (0.02, lambda d: -np.expm1(-3 * np.maximum(d - 0.15, 0))),
    "cubic": (0.07, lambda d: 0.5 * d**3),
    "20% sensitive": (
        0.05,
        lambda d: 0.2 * compute_hill(d, 0.1, 2.5) + 0.8 * compute_hill(d, 1.0, 3),
    ),
    "18% sensitive": (0.01, lambda d: -0.18 * np.expm1(-((d / 0.2) ** 2)) + 0.5 * d**4),
    "weak": (0.02, lambda d: 0.17 * d**1.3),
}


def generate_studies(curves, replicates=REPLICATES):
    """For each curve and design: their names, the true BMD10, and the simulated tables."""
    for i, (curve, (background, compute_extra)) in enumerate(curves.items()):
        bmd = brentq(lambda dose, f=compute_extra: f(dose) - 0.1, 1e-9, 1)
        for j, (design, (doses, size)) in enumerate(DESIGNS.items()):
            risk = background + (1 - background) * compute_extra(np.array(doses, dtype=float))
            counts = np.random.default_rng([i, j]).binomial(size, risk, (replicates, len(doses)))
            tables = [{"dose": doses, "n": [size] * len(doses), "y": y.tolist()} for y in counts]
            yield curve, design, bmd, tables
