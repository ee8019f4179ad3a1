"""Profile likelihoods by exhaustive search, written with SciPy and nothing of the package."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special, stats

DISTRIBUTIONS = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}
SLOPES = np.sinh(np.linspace(-22, 22, 441)) * 1e-3
BACKGROUNDS = np.linspace(0, 0.9995, 41) ** 2
LR_TOLERANCE = 0.01


def maximise_on_grid(function, axes, rounds=12):
    """The best of a grid, refined around its three best points by ever smaller grids."""
    sizes = np.array([len(axis) for axis in axes])

    def evaluate(positions):
        values = [np.interp(p, range(len(a)), a) for p, a in zip(positions, axes, strict=True)]
        with np.errstate(all="ignore"):
            return np.fmax(function(*np.meshgrid(*values, indexing="ij")), -np.inf)

    coarse = evaluate([np.arange(size) for size in sizes])
    profile = np.pad(coarse.reshape(sizes[0], -1).max(axis=1), 1, constant_values=-np.inf)
    peaks = np.flatnonzero((profile[1:-1] > profile[:-2]) & (profile[1:-1] >= profile[2:]))
    best = -np.inf
    for row in peaks[np.argsort(-profile[peaks + 1])[:3]]:
        centre = np.array([row, *np.unravel_index(coarse[row].argmax(), sizes[1:])], dtype=float)
        for width in 3 / 2.0 ** np.arange(rounds):
            positions = centre[:, None] + width * np.linspace(-1, 1, 11)
            values = evaluate(positions)
            index = np.unravel_index(values.argmax(), values.shape)
            centre, best = positions[range(len(axes)), index], max(best, values.max())
    return best


@dataclass
class Assay:
    """Risk = background + (1 - background) F(a + b x), with x the dose or its logarithm."""

    dose: np.ndarray
    events: np.ndarray
    trials: np.ndarray
    link: str = "logit"
    logarithmic: bool = True
    background: bool = False

    def __post_init__(self):
        self.dose, self.events = np.array(self.dose, float), np.array(self.events, float)
        self.trials = self.trials + np.zeros(len(self.dose))
        self.distribution = DISTRIBUTIONS[self.link]
        self.control = (self.dose == 0) & self.logarithmic
        self.x = self.transform(np.where(self.control, 1.0, self.dose))
        self.span = np.ptp(self.x[~self.control])
        self.slopes = SLOPES / self.span
        self.backgrounds = BACKGROUNDS if self.background else np.zeros(1)

    def transform(self, dose):
        return np.log(dose) if self.logarithmic else dose

    def build_slopes(self, x0):
        """A line through a distant point reaches the data only with a small slope."""
        return SLOPES / max(self.span, np.abs(x0 - self.x[~self.control]).min())

    def compute_loglik(self, x0, eta0, slope, background):
        """Of the line through (x0, eta0)."""
        eta = np.asarray(eta0)[..., None] + slope[..., None] * (self.x - x0)
        eta, background = np.where(self.control, -np.inf, eta), background[..., None]
        p = background + (1 - background) * self.distribution.cdf(eta)
        q = (1 - background) * self.distribution.sf(eta)
        failures = self.trials - self.events
        return (special.xlogy(self.events, p) + special.xlogy(failures, q)).sum(axis=-1)

    def find_max_loglik(self):
        """Through each tested dose in turn, which includes the nearly vertical curves."""
        best = -np.inf
        for x0 in self.x[~self.control]:
            axes = [self.slopes[::4], np.sinh(np.linspace(-5, 5, 31)) / 2, self.backgrounds[::3]]
            best = max(
                best,
                maximise_on_grid(lambda b, a, g, x0=x0: self.compute_loglik(x0, a, b, g), axes, 14),
            )
        return best

    def profile_effective_dose(self, dose, p):
        x0, eta0 = self.transform(dose), self.distribution.ppf(p)
        axes = [self.build_slopes(x0), self.backgrounds]
        return maximise_on_grid(lambda b, g: self.compute_loglik(x0, eta0, b, g), axes)

    def profile_benchmark_dose(self, dose, bmr):
        """For extra risk. In log dose only a rising curve has a BMD."""
        if self.logarithmic:
            x0, eta0 = np.log(dose), self.distribution.ppf(bmr)
            axes = [self.build_slopes(x0)[len(SLOPES) // 2 :], self.backgrounds]
            return maximise_on_grid(lambda b, g: self.compute_loglik(x0, eta0, b, g), axes)

        def compute_loglik(intercept, background):
            eta = self.distribution.isf((1 - bmr) * self.distribution.sf(intercept))
            return self.compute_loglik(0.0, intercept, (eta - intercept) / dose, background)

        axes = [np.sinh(np.linspace(-15, 3, 721)), self.backgrounds]
        return maximise_on_grid(compute_loglik, axes)

    def profile_slope(self, slope):
        def compute_loglik(x0, eta, background):
            return self.compute_loglik(x0, eta, slope + 0 * eta, background)

        axes = [np.sinh(np.linspace(-5, 5, 201)), self.backgrounds]
        return max(
            maximise_on_grid(lambda eta, g, x0=x0: compute_loglik(x0, eta, g), axes)
            for x0 in self.x[~self.control]
        )

    def profile_risk(self, dose, risk):
        def compute_loglik(slope, share):
            background = share * risk
            eta = self.distribution.ppf((risk - background) / (1 - background))
            return self.compute_loglik(self.transform(dose), eta, slope, background)

        if dose == 0 and self.logarithmic:
            return max(
                maximise_on_grid(
                    lambda b, a, x0=x0: self.compute_loglik(x0, a, b, risk + 0 * a),
                    [self.slopes[::2], np.sinh(np.linspace(-5, 5, 61)) / 2],
                )
                for x0 in self.x[~self.control]
            )
        shares = special.expit(np.linspace(-16, 16, 81)) if self.background else np.zeros(1)
        return maximise_on_grid(compute_loglik, [self.slopes, shares])


def find_limit_errors(compute_lr, limits, candidates, level, is_separated=False):
    """What is wrong with `limits` as the smallest and largest values whose likelihood ratio is
    below its critical value. `candidates` are sorted values that span the whole axis."""
    # Under complete separation the likelihood is the exact probability of one tail.
    critical = -2 * np.log((1 - level) / 2) if is_separated else stats.chi2.ppf(level, 1)
    errors = []
    if limits[0] == np.inf:
        accepted = min(map(compute_lr, candidates)) < critical - LR_TOLERANCE
        return ["no value is allowed, but a finite one is accepted"] * bool(accepted)
    for limit, sign, end in zip(limits, (-1, 1), candidates[[0, -1]], strict=True):
        if np.isnan(limit):
            errors.append("a limit is NaN")
        elif sign * limit >= sign * end:
            if (ratio := compute_lr(end)) > critical + LR_TOLERANCE:
                errors.append(f"limit {limit:g}, but the ratio at {end:g} is {ratio:.3f}")
        else:
            if (ratio := compute_lr(limit)) > critical + LR_TOLERANCE:
                errors.append(f"the ratio at the limit {limit:g} is {ratio:.3f}")
            beyond = limit + sign * 2e-3 * abs(limit)
            for value in [beyond, *candidates[sign * candidates > sign * beyond]]:
                if (ratio := compute_lr(value)) < critical - LR_TOLERANCE:
                    errors.append(f"{value:g} is beyond the limit {limit:g}, at ratio {ratio:.3f}")
                    break
    return errors


def solve_profile(compute_loglik, estimate, bracket, level=0.95):
    """Lower and upper limits from a profile log-likelihood that has one maximum."""
    target = compute_loglik(estimate) - stats.chi2.ppf(level, 1) / 2
    return [
        end
        if compute_loglik(end) > target
        else optimize.brentq(lambda value: compute_loglik(value) - target, estimate, end, rtol=1e-7)
        for end in bracket
    ]
