"""Posteriors by integration on a grid, written from the documented model and SciPy's densities."""

import numpy as np
from scipy import special, stats


class Grid:
    """A midpoint rule over the standardised coefficients and the shapes.

    It shares only the link functions, which `links/test_links.py` checks against mpmath, with the
    package. The draws of `around` merely place the grid, which reaches far beyond them.
    """

    def __init__(self, link, x, events, trials, around, nodes):
        share = trials / trials.sum()
        rotation = np.linalg.inv(np.linalg.cholesky((x.T * share) @ x)).T
        width = x.shape[1]
        centre, factor = (
            around.estimator.points.mean(axis=0),
            np.linalg.cholesky(np.cov(around.estimator.points.T)),
        )
        # Stretched towards the tails, and slightly skewed so that no marginal is a staircase.
        axis = np.linspace(-1, 1, nodes) * (4.5 if len(centre) == 2 else 2.7)
        u = np.stack(np.meshgrid(*[axis] * len(centre)), axis=-1).reshape(-1, len(centre))
        turn = stats.ortho_group.rvs(len(centre), random_state=0)
        points = centre + 1.6 * np.sinh(u) @ turn @ factor.T
        log_prior = np.log(np.cosh(u)).sum(axis=1)
        log_prior += stats.multivariate_t(shape=9 * np.eye(width), df=4).logpdf(points[:, :width])
        for j, shape in enumerate(link.free, width):
            inside = (points[:, j] > shape.bounds[0]) & (points[:, j] < shape.bounds[1])
            points, log_prior = points[inside], log_prior[inside]
            log_prior += stats.norm.logpdf(points[:, j], shape.centre, shape.prior_sd)
        shapes = {
            s.name: s.scale.backward(np, points[:, [j]]) for j, s in enumerate(link.free, width)
        }
        location, scale = link.standardise(**shapes)
        beta = scale * points[:, :width] @ rotation.T + location * np.eye(width)[0]
        self.values = np.hstack([beta, *shapes.values()])
        parts = np.array_split(np.arange(len(beta)), 1 + len(beta) // 5000)
        risk = np.vstack(
            [link.cdf(beta[i] @ x.T, **{k: v[i] for k, v in shapes.items()}) for i in parts]
        )
        self.log_prior = log_prior
        self.log_lik = (
            special.xlogy(events, risk)
            + special.xlog1py(trials - events, -risk)
            + np.log(special.comb(trials, events))
        )
        self.weights = special.softmax(log_prior + self.log_lik.sum(axis=1))

    def loo(self):
        evidence = special.logsumexp(self.log_prior + self.log_lik.sum(axis=1))
        rows = range(self.log_lik.shape[1])
        without = (np.delete(self.log_lik, i, axis=1).sum(axis=1) for i in rows)
        return np.array([evidence - special.logsumexp(self.log_prior + w) for w in without])


def grid_for(posterior, nodes=None):
    data, link = posterior.model.design.data, posterior.model.link
    if "logdose" in data:
        x = np.column_stack([np.ones(len(data)), data["logdose"]])
    else:
        x = np.column_stack([np.ones(len(data)), np.log2(data["dose"]), data["sex"] == "male"])
    nodes = nodes or {2: 500, 3: 70, 4: 28, 5: 17}[posterior.estimator.points.shape[1]]
    return Grid(link, x, data["dead"].to_numpy(), data["n"].to_numpy(), posterior, nodes)


def disagreement(posterior, values, weights=None, reference_size=np.inf):
    """The largest error, in Monte Carlo standard errors, of each parameter's mean, spread and
    2.5% tails. Mean and spread are taken after pulling in the outer 0.1%, as some are heavy."""
    weights = np.full(len(values), 1 / len(values)) if weights is None else weights
    errors = []
    for j, name in enumerate(posterior.diagnostics.index):
        row, exact = posterior.diagnostics.loc[name], values[:, j]
        size = 1 / (1 / min(row["ess_bulk"], row["ess_tail"]) + 1 / reference_size)
        levels = [0.001, 0.025, 0.975, 0.999]
        low, left, right, high = np.quantile(exact, levels, weights=weights, method="inverted_cdf")
        draws, exact = posterior.values[..., j].ravel().clip(low, high), exact.clip(low, high)
        mean = weights @ exact
        for f in (
            lambda v: v,
            lambda v, m=mean: (v - m) ** 2,
            lambda v, q=left: v < q,
            lambda v, q=right: v > q,
        ):
            expected = weights @ f(exact)
            spread = np.sqrt(weights @ (f(exact) - expected) ** 2 / size)
            errors.append(abs(f(draws).mean() - expected) / spread)
    return max(errors)
