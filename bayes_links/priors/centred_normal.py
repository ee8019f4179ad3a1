"""A truncated normal PyMC variable that samplers start near its centre."""

import pymc as pm
from pymc.distributions.continuous import TruncatedNormalRV
from pytensor.tensor import TensorVariable

from bayes_links.arrays import namespace
from bayes_links.arrays.aliases import Array


def _compute_start(centre: Array, sd: Array, lower: Array, upper: Array) -> Array:
    """Near the prior's centre. PyMC would start in the middle of the range, which for a gap
    between thresholds or a litter SD is so far out that a chain can stay there."""
    xp = namespace(centre)
    margin = xp.minimum(sd, upper - lower) / 2
    return xp.clip(centre, lower + margin, upper - margin)


class _CentredNormalRV(TruncatedNormalRV):
    pass


class _CentredNormal(pm.TruncatedNormal):
    """An `initval` would do the same, but `pm.do` and its kin refuse a model that has one."""

    rv_op = _CentredNormalRV()

    def support_point(rv: Array, size: Array, *parameters: Array) -> Array:
        return _compute_start(*parameters)


def register_centred_normal(
    name: str, bounds: tuple[float, float], centre: float, sd: float, *, flat: bool
) -> TensorVariable:
    """In the current model. With `flat`, uniform between the same bounds."""
    if flat:
        return pm.Uniform(name, *bounds, initval=_compute_start(centre, sd, *bounds))
    return _CentredNormal(name, centre, sd, lower=bounds[0], upper=bounds[1])
