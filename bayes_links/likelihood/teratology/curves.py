"""The parameters of the joint model, and a typical litter's curves."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from bayes_links.arrays import namespace
from bayes_links.arrays.aliases import Array
from bayes_links.design.teratology import TeratologyDesign
from bayes_links.likelihood.asymptotes import BACKGROUND
from bayes_links.likelihood.curves.base import LOG_LOG_SLOPE, REFERENCE_RISK, declare_benchmark_dose
from bayes_links.likelihood.curves.dose_effect import DOSE_POWER, DoseEffect, declare_scale_dose
from bayes_links.likelihood.effects.terms import GROUP_SD, SLOPE_CORRELATION
from bayes_links.likelihood.responses.measurements import SD_RATIO
from bayes_links.links.base import Pair
from bayes_links.parameters import LOG, Parameter, Role

type ParameterValues = Mapping[str, Array]
"""The reported parameters by name, each with a last axis of length 1."""

COUNT_ENDPOINTS = ("death", "malformation")
CORRELATIONS = ("corr_death_malformation", "corr_death_weight", "corr_malformation_weight")
CURVE_SHAPE = Parameter("shape", 1.0, (0.02, 20.0), 1.2, LOG, (0.0, np.inf))
"""Of Burr's family: Weibull's curve near 0, the log-logistic at 1, and above that a curve that
levels off."""
LINEAR_SHARE = Parameter("linear_share", 0.5, (0.001, 0.999), 1.0, domain=(0.0, 1.0))
"""Of the effect at the BMD10. Without it, a steep rise at high doses would imply a threshold at
low ones, and too high a BMDL."""
MAX_HAZARD, MAX_LITTER_SD, MAX_CORRELATION = 30.0, 6.0, 0.99
"""They keep the odds finite, and the quadrature accurate."""


def declare_parameters(design: TeratologyDesign) -> dict[str, Parameter]:
    parameters, log_doses = dict[str, Parameter](), np.log(design.doses[design.doses > 0])
    for endpoint in COUNT_ENDPOINTS:
        parameters |= {
            f"{endpoint}_background": replace(
                BACKGROUND, range=(1e-6, 0.999), null=1e-6, scale=LOG
            ),
            f"{endpoint}_bmd10": declare_benchmark_dose("bmd10", log_doses),
            f"{endpoint}_slope": replace(LOG_LOG_SLOPE, domain=(0.0, np.inf)),
            f"{endpoint}_shape": CURVE_SHAPE,
            f"{endpoint}_linear_share": LINEAR_SHARE,
            f"{endpoint}_sd": replace(GROUP_SD, range=(0.0, MAX_LITTER_SD), is_relative=False),
        }
    correlation = replace(
        SLOPE_CORRELATION, range=(-MAX_CORRELATION, MAX_CORRELATION), role=Role.CORRELATION
    )
    if not design.has_weights:
        return parameters | {CORRELATIONS[0]: correlation}
    mean, positive = float(design.fetuses.weight.mean()), (0.0, np.inf)
    return (
        parameters
        | {
            "weight_mean": Parameter("mean", mean, (mean / 100, mean * 100), 1.0, LOG, positive),
            # The next ones are fractions of that mean, which is a typical control litter's.
            "weight_change": Parameter("change", 0.0, (-1.0, 3.0), 0.3, role=Role.ASYMPTOTE),
            "weight_slope": DOSE_POWER,
            "weight_scale_dose": declare_scale_dose(design.doses[-1]),
            "weight_per_fetus": Parameter("size", 0.0, (-0.5, 0.5), 0.05),
            "weight_if_malformed": Parameter("malformed", 0.0, (-1.0, 1.0), 0.2),
            "weight_sigma": Parameter(
                "sigma", 0.1, (1e-4, 2.0), 1.5, LOG, positive, role=Role.VARIANCE
            ),
            "weight_sd": Parameter(
                "sd", 0.0, (0.0, 2.0), 0.25, domain=positive, role=Role.VARIANCE
            ),
            "weight_sd_ratio": SD_RATIO,
            CORRELATIONS[0]: replace(correlation, is_relative=True),  # Given the effect on weight.
            **dict.fromkeys(CORRELATIONS[1:], correlation),
        }
    )


def compute_log_odds(values: ParameterValues, endpoint: str, dose: Array) -> Array:
    """With x the dose over the BMD10, the extra risk is 1 - (1 + c t)^(-1 / shape), where t is
    share * x + (1 - share) * x^a. Alone, the second term would give the log-log `slope`."""
    names = "background", "bmd10", "slope", "shape", "linear_share"
    background, bmd, slope, shape, share = (values[f"{endpoint}_{name}"] for name in names)
    xp = namespace(bmd)
    log_x, c = (
        np.log(np.where(dose > 0, dose, 1.0)) - xp.log(bmd),
        xp.expm1(-shape * np.log1p(-REFERENCE_RISK)),
    )
    power = slope * shape * (1 + 1 / c) * REFERENCE_RISK / (1 - REFERENCE_RISK)
    log_t = xp.logaddexp(xp.log(share) + log_x, xp.log1p(-share) + power * log_x)
    extra = -xp.logistic_tails(xp.log(c) + log_t)[1] / shape
    hazard = xp.minimum((dose > 0) * extra - xp.log1p(-background), MAX_HAZARD)
    return xp.log(xp.expm1(hazard))


def compute_weight_curve(values: ParameterValues, dose: Array, top_dose: float) -> Pair:
    """The mean as a multiple of `weight_mean`, and the factor on both SDs."""
    shapes = {name: values[f"weight_{name}"] for name in ("slope", "scale_dose")}
    fraction = DoseEffect("hill", top_dose).compute_fraction(shapes, dose)
    bounded = namespace(fraction).minimum(
        fraction, 2.0
    )  # It exceeds 1 only above the highest dose.
    return 1 + values["weight_change"] * fraction, values["weight_sd_ratio"] ** bounded


def correlate_effects(values: ParameterValues, z: Sequence[Array]) -> list[Array]:
    """A litter's standardised effects on death, malformation and any weight, from independent
    ones."""
    first = values[CORRELATIONS[0]]
    xp = namespace(first)
    effects = [z[0], first * z[0] + (root := xp.sqrt(1 - first**2)) * z[1]]
    if "weight_mean" not in values:
        return effects
    second = values[CORRELATIONS[1]]
    third = (values[CORRELATIONS[2]] - first * second) / root
    return [*effects, second * z[0] + third * z[1] + xp.sqrt(1 - second**2 - third**2) * z[2]]
