"""The joint distributions of two measurements.

Each takes the pair `y`, the pair of locations `mu`, a `spread` and the correlation `rho`. The
spread is the two standard deviations for the normal families, and (phi,) for the gamma families.
"""

from collections.abc import Sequence

import numpy as np

from bayes_links.arrays import numpy_ops
from bayes_links.arrays.aliases import Array, Namespace
from bayes_links.numerics.quadrature import log_weighted_sum

type Arrays = Sequence[Array]

LOG_2PI = float(np.log(2 * np.pi))
WINDOW = np.arange(96.0)
"""A series is summed over this many terms around its peak, strided if the peak is wide."""


class Normal:
    positive, negative_rho, link, depth = False, True, "identity", 1
    exponential = True
    """Whether the score in mu is the inverse covariance times the residual."""

    def modelled(self, xp: Namespace, y: Array) -> Array:
        """What mu is the mean of."""
        return y

    def mean(self, mu: Arrays, spread: Arrays) -> Arrays:
        return mu

    def sd(self, mu: Arrays, spread: Arrays, rho: Array) -> Arrays:
        return spread

    def unit(self, xp: Namespace, typical: np.ndarray, rho: Array) -> Array:
        """phi, over the variance or squared coefficient of variation at typical responses."""
        return 1 - rho**2

    def deviance(self, xp: Namespace, y: Arrays, mu: Arrays, rho: Array) -> Array:
        first, second = y[0] - mu[0], y[1] - mu[1]
        return (first - rho * second) ** 2 + (1 - rho**2) * second**2

    def log_density(
        self, xp: Namespace, y: Arrays, mu: Arrays, spread: Arrays, rho: Array
    ) -> Array:
        scaled = [(y[k] - mu[k]) / spread[k] for k in (0, 1)]
        distance = Normal.deviance(self, xp, scaled, (0.0, 0.0), rho) / (1 - rho**2)
        return -(distance + xp.log1p(-(rho**2))) / 2 - xp.log(spread[0] * spread[1]) - LOG_2PI

    def draw(self, rng: np.random.Generator, mu: Arrays, spread: Arrays, rho: Array) -> Arrays:
        first, other = rng.standard_normal((2, *np.shape(mu[0])))
        second = rho * first + np.sqrt(1 - rho**2) * other
        return mu[0] + spread[0] * first, mu[1] + spread[1] * second


class LogNormal(Normal):
    positive = True

    def modelled(self, xp: Namespace, y: Array) -> Array:
        return xp.log(y)

    def mean(self, mu: Arrays, spread: Arrays) -> Arrays:
        return [np.exp(mu[k] + spread[k] ** 2 / 2) for k in (0, 1)]

    def log_density(
        self, xp: Namespace, y: Arrays, mu: Arrays, spread: Arrays, rho: Array
    ) -> Array:
        logs = xp.log(y[0]), xp.log(y[1])
        return super().log_density(xp, logs, mu, spread, rho) - logs[0] - logs[1]

    def draw(self, rng: np.random.Generator, mu: Arrays, spread: Arrays, rho: Array) -> Arrays:
        return list(np.exp(super().draw(rng, mu, spread, rho)))


class Gamma(Normal):
    """Iwasaki and Tsubaki's (2005): a Poisson number of pairs of gamma variables, summed."""

    positive, negative_rho, link, depth = True, False, "log", 96

    def sd(self, mu: Arrays, spread: Arrays, rho: Array) -> Arrays:
        variation = np.sqrt(spread[0] / self.unit(numpy_ops, mu, rho))  # type: ignore[arg-type]
        return mu[0] * variation, mu[1] * variation

    def unit(self, xp: Namespace, typical: Array, rho: Array) -> Array:
        return (1 - rho**2) * (typical[0] * typical[1]) ** (rho / (1 + rho))

    def deviance(self, xp: Namespace, y: Arrays, mu: Arrays, rho: Array) -> Array:
        a, first, second = rho / (1 + rho), xp.log(y[0] / mu[0]), xp.log(y[1] / mu[1])
        excess = xp.expm1(first) + xp.expm1(second) - xp.expm1(a * (first + second)) / a
        return 2 * self.unit(xp, mu, rho) / (1 - rho) * excess

    def log_density(
        self, xp: Namespace, y: Arrays, mu: Arrays, spread: Arrays, rho: Array
    ) -> Array:
        inside, origin = (y[0] > 0) & (y[1] > 0), abs(y[0]) + abs(y[1]) <= 0
        y, phi, alpha = [xp.where(inside, y[k], 1.0) for k in (0, 1)], spread[0], rho / (1 - rho)
        peak = self.unit(xp, y, rho) / (rho * phi)
        j, stride = _select_terms(xp, peak, peak / (1 + 2 * alpha), 1.0)
        terms = xp.log(j) / 2 - (1 + 2 * alpha) * (j * xp.log1p((j - peak) / peak) - (j - peak))
        terms = terms - _compute_stirling_error(xp, j) - 2 * _compute_stirling_error(xp, alpha * j)
        series = log_weighted_sum(xp, terms, stride * alpha) - 1.5 * LOG_2PI - xp.log(y[0] * y[1])
        atom = xp.where(origin, -self.unit(xp, mu, rho) / (rho * phi), -np.inf)
        return xp.where(inside, series - self.deviance(xp, y, mu, rho) / (2 * phi), atom)

    def draw(self, rng: np.random.Generator, mu: Arrays, spread: Arrays, rho: Array) -> Arrays:
        expected = self.unit(numpy_ops, mu, rho) / (rho * spread[0])
        alpha, count = rho / (1 - rho), rng.poisson(np.minimum(expected, 1e18))
        return [
            rng.gamma(alpha * count) * mean / (alpha * np.minimum(expected, 1e18)) for mean in mu
        ]


class Kibble(Gamma):
    """Kibble's (1941), whose margins are gamma with shape 1 / phi."""

    exponential = False

    def unit(self, xp: Namespace, typical: Array, rho: Array) -> Array:
        return 1.0

    def deviance(self, xp: Namespace, y: Arrays, mu: Arrays, rho: Array) -> Array:
        return np.nan * y[0]

    def log_density(
        self, xp: Namespace, y: Arrays, mu: Arrays, spread: Arrays, rho: Array
    ) -> Array:
        shape = 1 / spread[0]
        first, second = (shape * y[k] / (mu[k] * (1 - rho)) for k in (0, 1))
        z = rho * first * second
        peak = 2 * z / (shape + xp.sqrt(shape**2 + 4 * z))
        j, stride = _select_terms(xp, peak, peak * (peak + shape) / (2 * peak + shape), 0.0)
        terms = j * xp.log(z) - xp.gammaln(j + 1) - xp.gammaln(shape + j)
        outer = shape * xp.log((1 - rho) * first * second) - first - second - xp.gammaln(shape)
        return outer + log_weighted_sum(xp, terms, stride) - xp.log(y[0] * y[1])

    def draw(self, rng: np.random.Generator, mu: Arrays, spread: Arrays, rho: Array) -> Arrays:
        shape = 1 / spread[0] + rng.negative_binomial(1 / spread[0], 1 - rho, np.shape(mu[0]))
        return [rng.gamma(shape) * spread[0] * mean * (1 - rho) for mean in mu]


def _select_terms(xp: Namespace, peak: Array, variance: Array, first: float) -> tuple[Array, Array]:
    """The terms to sum, on a new first axis, and their spacing."""
    stride = xp.constant(xp.maximum(xp.ceil(xp.sqrt(variance) / 4), 1.0))
    start = xp.constant(xp.maximum(xp.floor(peak) - 40 * stride, first))
    return start + stride * WINDOW.reshape(-1, *[1] * start.ndim), stride


def _compute_stirling_error(xp: Namespace, x: Array) -> Array:
    """log Gamma(x), less Stirling's approximation."""

    def compute_directly(x: Array) -> Array:
        x = xp.minimum(x, 15.0)
        return xp.gammaln(x) - (x - 0.5) * xp.log(x) + x - LOG_2PI / 2

    r = 1 / xp.maximum(x, 15.0)
    s = r * r
    series = r * (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s / 1188))))
    return xp.patch(x < 15, series, compute_directly, x)


BIVARIATE_DISTRIBUTIONS = {
    "normal": Normal(),
    "lognormal": LogNormal(),
    "gamma": Gamma(),
    "kibble": Kibble(),
}
