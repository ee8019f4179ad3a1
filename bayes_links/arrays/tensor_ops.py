"""The array namespace on PyTensor. `numpy_ops` says what each operation means."""

from collections.abc import Callable

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.ops import TypeCastingOp, ViewOp
from pytensor.gradient import DisconnectedGrad
from pytensor.graph.basic import Constant
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import truncated_graph_inputs
from pytensor.scalar.math import BetaInc, GammaInc, GammaIncC
from pytensor.scan.utils import until
from pytensor.tensor import (  # noqa: F401
    abs,
    arcsinh,
    arctan2,
    arctanh,
    broadcast_arrays,
    ceil,
    clip,
    concatenate,
    cumsum,
    erfcx,
    exp,
    expm1,
    floor,
    gammaincinv,
    gammaln,
    isfinite,
    log,
    log1mexp,
    log1p,
    log2,
    log10,
    logaddexp,
    maximum,
    minimum,
    moveaxis,
    sign,
    sinh,
    sort,
    sqrt,
    stack,
    tan,
    tanh,
    where,
    zeros_like,
)
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.linalg import cholesky, solve  # noqa: F401
from pytensor.tensor.special import betaln  # noqa: F401

from bayes_links.arrays.aliases import Array


class SmoothBetaInc(BetaInc):
    """Differentiates in the two shapes by central differences of the logarithm, to about 1e-8.

    PyTensor's own series takes half a minute to compile, and is slow for large shapes.
    """

    def pullback(self, inputs: Array, outputs: Array, gradients: Array) -> list[Array]:
        (a, b, x), (value,), (gradient,) = inputs, outputs, gradients
        da, db = (1e-4 * shape / ps.sqrt(1 + shape) for shape in (a, b))
        by_a = ps.log(self(a + da, b, x) / self(a - da, b, x)) / (2 * da)
        by_b = ps.log(self(a, b + db, x) / self(a, b - db, x)) / (2 * db)
        by_x = super().pullback(inputs, outputs, gradients)[2]
        return [gradient * value * by_a, gradient * value * by_b, by_x]


class _SmoothGammaTail(ps.ScalarOp):
    """Differentiates in the shape as `SmoothBetaInc` does."""

    sign: float

    def pullback(self, inputs: Array, outputs: Array, gradients: Array) -> list[Array]:
        (a, x), (value,), (gradient,) = inputs, outputs, gradients
        da = 1e-4 * a / ps.sqrt(1 + a)
        by_a = ps.log((self(a + da, x) + 1e-300) / (self(a - da, x) + 1e-300)) / (2 * da)
        density = ps.exp((a - 1) * ps.log(x) - x - ps.gammaln(a))
        return [gradient * value * by_a, gradient * self.sign * density]


class SmoothGammaInc(_SmoothGammaTail, GammaInc):
    sign = 1.0


class SmoothGammaIncC(_SmoothGammaTail, GammaIncC):
    sign = -1.0


betainc = Elemwise(SmoothBetaInc())
gammainc = Elemwise(SmoothGammaInc())
gammaincc = Elemwise(SmoothGammaIncC())


class StopGradient(TypeCastingOp):
    """PyTensor's `disconnected_grad` is a `ViewOp`, which PyMC removes when it builds a log
    density. The gradient would then pass through every iteration of a root search."""

    c_code_and_version = ViewOp.c_code_and_version
    make_node, infer_shape = ViewOp.make_node, ViewOp.infer_shape
    pullback, pushforward = DisconnectedGrad.pullback, DisconnectedGrad.pushforward
    connection_pattern = DisconnectedGrad.connection_pattern


def asarray(x: Array) -> Array:
    return pt.as_tensor(x).astype("float64")


def constant(x: Array) -> Array:
    return StopGradient()(asarray(x))


def cumprod(x: Array) -> Array:
    # PyTensor's gradient divides by each factor, so a zero is replaced by a negligible number.
    return pt.cumprod(where(pt.eq(x, 0), expm1(x) + 1e-100, x), axis=-1)


def digamma(x: Array) -> Array:
    """By recurrence and the asymptotic series, since Numba cannot compile PyTensor's gradient."""
    y = x + 12
    r = 1 / y**2
    series = r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r * (1 / 132)))))
    return log(y) - 0.5 / y - series - (1 / (x[..., None] + np.arange(12.0))).sum(axis=-1)


def ndtri(p: Array) -> Array:
    return -np.sqrt(2.0) * pt.erfcinv(2 * p)


def log_poch(x: Array, count: Array) -> Array:
    return gammaln(x + count) - gammaln(x)


def logistic_tails(x: Array) -> tuple[Array, Array]:
    return -pt.softplus(-x), -pt.softplus(x)


def times(count: Array, log_p: Array) -> Array:
    return count * where(count > 0, log_p, 0.0)


def sum_products(counts: Array, logs: Array, index: np.ndarray) -> Array:
    return times(counts, logs[..., index]).sum(axis=-2)


def polyval(coefficients: Array, x: Array) -> Array:
    powers = pt.arange(1, coefficients.shape[-1])
    return coefficients[..., 0] + (coefficients[..., 1:] * x[..., None] ** powers).sum(axis=-1)


def patch(rare: Array, value: Array, replacement: Callable[..., Array], *args: Array) -> Array:
    return where(rare, replacement(*args), value)


def iterate(
    update: Callable[[Array], Array], x: Array, *, tolerance: float, max_iterations: int = 100
) -> Array:
    start = constant(x)
    current = start.type()
    updated = update(current)
    # What `update` closes over goes in as inputs, or random variables would land in the loop.
    inputs = truncated_graph_inputs([updated], [current])
    outer = [v for v in inputs if v is not current and not isinstance(v, Constant)]

    def advance(previous: Array, *_: Array) -> Array:
        x = graph_replace(updated, {current: previous})
        x = pt.specify_shape(x, previous.type.shape) if x.ndim else x
        return x, until(~pt.any(abs(x - previous) > tolerance * (1 + abs(x))))

    path = pytensor.scan(
        advance,
        outputs_info=[start],
        non_sequences=outer,
        n_steps=max_iterations,
        return_updates=False,
    )
    return constant(path[-1])


def newton(
    step: Callable[..., Array], start: Array, *args: Array, ceiling: Array = np.inf
) -> Array:
    """Steps taken from the root leave it in place and carry its implicit derivatives: one step
    the first derivative, two the second."""
    x = iterate(lambda x: minimum(x + step(x, *args), ceiling), start, tolerance=1e-7)
    for _ in range(2):
        x = x + step(x, *args)
    return x
