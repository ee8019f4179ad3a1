"""A prior that the user gave as a PyMC distribution, evaluated on batches of NumPy values."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.distributions.distribution import DiracDeltaRV, support_point
from pymc.distributions.mixture import _HurdleRV
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.utils import ParameterValueError
from pymc.printing import str_for_dist
from pymc.pytensorf import rvs_in_graph
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RNGConsumerOp

from bayes_links.arrays import ignore_float_errors
from bayes_links.errors import DataError, FormulaError
from bayes_links.parameters import Parameter
from bayes_links.priors.serialisation import (
    UNCOMPILED,
    PriorDescription,
    describe_prior,
    format_prior,
    rebuild_prior,
)
from bayes_links.priors.truncated import GRID, build_truncated_prior

POINT_MASS_OPS = (CensoredRV, DiracDeltaRV, _HurdleRV)


def validate_prior(name: str, prior: pt.TensorVariable) -> None:
    """The prior is one scalar distribution with a density and constant parameters."""
    scalar = isinstance(prior, pt.TensorVariable) and prior.ndim == 0 and prior.owner
    if not (scalar and isinstance(prior.owner.op, RNGConsumerOp) and _is_continuous(prior)):
        raise FormulaError(
            f"The prior of {name} must be one continuous PyMC distribution, such as "
            "pm.Normal.dist(0, 5). To hold a shape at a value, fix it on the link."
        )
    if any(variable.name for variable in _find_random_variables(prior)):
        raise FormulaError(
            f"The prior of {name} belongs to another PyMC model. Make it with .dist() and "
            "numbers, as in pm.Normal.dist(0, 5)."
        )
    try:
        if rvs_in_graph(log_density := pm.logp(prior, 0.5, warn_rvs=False)):
            raise FormulaError(
                f"The prior of {name} has a random parameter, and hyperpriors are not supported. "
                "Use numbers, as in pm.StudentT.dist(nu=3, mu=0, sigma=1), or write a PyMC model."
            )
        with ignore_float_errors():
            log_density.eval(mode=UNCOMPILED)
    except (ParameterValueError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise FormulaError(f"The prior of {name} has no valid log density: {reason}") from None


def _find_random_variables(variable: pt.TensorVariable) -> list[Any]:
    return [v for v in ancestors([variable]) if v.owner and isinstance(v.owner.op, RNGConsumerOp)]


def _is_continuous(prior: pt.TensorVariable) -> bool:
    """A sampler never visits a point mass, and so would ignore it."""
    return "float" in prior.dtype and not any(
        isinstance(variable.owner.op, POINT_MASS_OPS) for variable in _find_random_variables(prior)
    )


def _restore_user_prior(
    name: str, described: PriorDescription, parameter: Parameter | None
) -> "UserPrior":
    return UserPrior(name, rebuild_prior(described), parameter)


class UserPrior:
    """The prior applies to the parameter as reported, cut to where the model is defined."""

    def __init__(self, name: str, prior: pt.TensorVariable, parameter: Parameter | None) -> None:
        validate_prior(name, prior)
        self.variable, self.original, self._parameter = name, prior, parameter
        self._prior = self._described = prior
        self._options: dict[str, object] = {}
        self._suffix = ""
        if parameter:
            self._confine(*parameter.domain)
        if not self._has_finite_start():
            bounds = np.sort(self.decode(np.array([-np.inf, np.inf]))[0])
            if np.isfinite(bounds).any():
                self._truncate_numerically(self._prior, *bounds, normalise=False)

    def __reduce__(self) -> tuple[object, ...]:
        """By name and numbers where possible, since some of PyMC's graphs cannot be pickled."""
        try:
            described = describe_prior(self.variable, self.original)
        except DataError:  # A distribution of the user's own.
            return UserPrior, (self.variable, self.original, self._parameter)
        return _restore_user_prior, (self.variable, described, self._parameter)

    def _confine(self, lower: float, upper: float) -> None:
        ends = self.decode(np.array([-50.0, 50.0]))[0]
        if not ((ends.min() < lower > -np.inf) or (ends.max() > upper < np.inf)):
            return
        del self._functions
        # PyMC cannot truncate every distribution; a truncated one raises TypeError.
        with suppress(NotImplementedError, TypeError):
            limits = [None if np.isinf(limit) else limit for limit in (lower, upper)]
            self._prior = self._described = pm.Truncated.dist(self.original, *limits)
            if np.isfinite(self.decode(GRID[::500])[1]).any():
                return
        self._described, self._suffix = self.original, f" on [{lower:.3g}, {upper:.3g}]"
        self._truncate_numerically(self.original, lower, upper, normalise=True)

    def _has_finite_start(self) -> bool:
        start = self.encode(np.array([np.nan]))
        return bool(np.isfinite([start, *self.decode(start)]).all())

    def _truncate_numerically(
        self, prior: pt.TensorVariable, lower: float, upper: float, *, normalise: bool
    ) -> None:
        self._prior, self._options["default_transform"] = build_truncated_prior(
            self.variable, prior, lower, upper, normalise=normalise
        )
        vars(self).pop("_functions", None)

    def register(self, model: pm.Model, *, flat: bool = False) -> pt.TensorVariable:
        """A fresh copy of the prior, as a variable of `model`."""
        return model.register_rv(change_dist_size(self._prior, ()), self.variable, **self._options)

    @cached_property
    def _functions(self) -> tuple[pt.TensorVariable, Any]:
        model = pm.Model(model=None)
        variable = self.register(model)
        transform, inputs = model.rvs_to_transforms[variable], variable.owner.inputs
        x, many = pt.scalar(), pt.vector()
        value, log_jacobian, encoded = x, pt.zeros_like(x), x
        if transform is not None:
            value, encoded = transform.backward(x, *inputs), transform.forward(x, *inputs)
            log_jacobian = transform.log_jac_det(x, *inputs)
        # A start outside the prior's support moves to a typical point of it.
        typical = support_point(variable)
        typical = typical if transform is None else transform.forward(typical, *inputs)
        possible = pt.isfinite(encoded) & pt.isfinite(pm.logp(variable, x))
        outputs = (
            [value, pm.logp(variable, value), log_jacobian],
            pt.where(possible, encoded, typical),
        )
        decode, encode = (
            pytensor.function([many], vectorize_graph(output, {x: many}), mode=UNCOMPILED)
            for output in outputs
        )
        return decode, encode

    def decode(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        with ignore_float_errors():
            value, log_density, log_jacobian = self._functions[0](np.ravel(z))
        # A density that PyMC derives from a transformation is NaN outside its support.
        log_density = np.where(np.isnan(log_density), -np.inf, log_density)
        return value.reshape(z.shape), log_density.reshape(z.shape), log_jacobian.reshape(z.shape)

    def encode(self, value: np.ndarray) -> np.ndarray:
        with ignore_float_errors():
            return self._functions[1](np.ravel(value)).reshape(value.shape)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if isinstance(self.original.owner.op, FlatRV | HalfFlatRV):
            raise FormulaError(
                f"The prior of {self.variable} is improper, so it cannot be sampled. Give a proper "
                "one, such as pm.Normal.dist(0, 10)."
            )
        with ignore_float_errors():
            values = pm.draw(
                change_dist_size(self._prior, (count,)), random_seed=rng, mode=UNCOMPILED
            )
        return self.encode(values)

    def describe(self) -> str:
        try:
            text = format_prior(describe_prior(self.variable, self._described))
        except DataError:  # A distribution of the user's own.
            return str_for_dist(self.register(pm.Model(model=None)))
        return f"{self.variable} ~ {text}{self._suffix}"
