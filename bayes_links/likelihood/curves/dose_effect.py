"""The monotone curves of a measurement: what the dose adds to its predictor."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from bayes_links.arrays import namespace
from bayes_links.arrays.aliases import Array, Namespace
from bayes_links.likelihood.curves.base import MAX_SLOPE
from bayes_links.parameters import LOG, Parameter, Role

MEASUREMENT_CURVES = ("exponential", "hill", "power")
CHANGE = Parameter("change", 0.0, (-100.0, 100.0), 2.5, role=Role.ASYMPTOTE, is_relative=True)
"""From dose 0 to the highest dose, in SDs of the response."""
DOSE_POWER = Parameter("slope", 1.2, (0.3, MAX_SLOPE), 0.45, LOG, (0.0, np.inf))
"""The log-log slope of the effect at low doses."""


def compute_rise(
    xp: Namespace, kind: str, log_dose: Array, slope: Array, log_scale: Array
) -> Array:
    """From 0 at dose 0 to 1 at a `log_dose` of 0."""
    if kind == "power":
        return xp.exp(slope * log_dose)
    x, top = (slope * (u - log_scale) for u in (log_dose, 0.0))
    if kind == "hill":
        return xp.exp(xp.logistic_tails(x)[0] - xp.logistic_tails(top)[0])
    return xp.expm1(-xp.exp(xp.minimum(x, 30.0))) / xp.expm1(-xp.exp(xp.minimum(top, 30.0)))


def declare_scale_dose(top_dose: float) -> Parameter:
    """Where a Hill curve is at half its plateau, and an exponential one at 63% of it."""
    return Parameter(
        "scale_dose", top_dose / 1.5, (top_dose / 1e3, top_dose * 1e2), 1.5, LOG, (0.0, np.inf)
    )


@dataclass(frozen=True)
class DoseEffect:
    """EPA's exponential model 5, Hill and power models, with the `change` at the highest dose."""

    kind: str
    top_dose: float

    def declare_parameters(self, *, restricted: bool) -> dict[str, Parameter]:
        slope = replace(DOSE_POWER, range=(1.0, MAX_SLOPE)) if restricted else DOSE_POWER
        scale = {} if self.kind == "power" else {"scale_dose": declare_scale_dose(self.top_dose)}
        return {"change": CHANGE, "slope": slope, **scale}

    def compute_fraction(self, values: Mapping[str, Array], dose: Array) -> Array:
        """Of the `change`, at these doses."""
        xp, known = namespace(values["slope"], dose), namespace(dose)
        log_dose = known.log(known.where(dose > 0, dose / self.top_dose, 1.0))
        log_scale = xp.log(values.get("scale_dose", self.top_dose) / self.top_dose)
        return xp.where(
            dose > 0, compute_rise(xp, self.kind, log_dose, values["slope"], log_scale), 0.0
        )
