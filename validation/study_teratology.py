"""The joint model's BMDL of any adverse outcome.

Studies are simulated from six truths, none of which is the joint model: litter effects act on a
probit scale, backgrounds add to the dose, and weights are lognormal. Three have the design of the
NTP study of ethylene glycol (4 doses of 24 litters, with weights), and three that of DEHP (5 doses
of 25, litter totals). The true BMD, at 5% extra risk, comes from 400,000 simulated implants. The
default `fit()` is run on each study. The study passes if the BMDL covers at least 92% overall. The
curves' `linear_share` was chosen on other studies from four of these truths.

The last columns are for the lowest BMDL of the single risks (death, malformation and low weight)
from the same fit: how often it lies below the true BMD of any outcome, and the median ratio of the
joint BMDL to it.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from shared import format_table, run_in_parallel

import bayes_links as bl

BMR, TAIL, MIN_COVERAGE = 0.05, 0.01, 0.92
CORRELATIONS = np.array([[1, 0.4, -0.3], [0.4, 1, -0.6], [-0.3, -0.6, 1]])


@dataclass(frozen=True)
class Truth:
    """Each curve is (value at dose 0, change at the highest dose, power of the dose)."""

    death: tuple[float, float, float]
    malformation: tuple[float, float, float]
    log_weight: tuple[float, float, float] | None = None

    def simulate(self, doses, rng):
        """One row for each implant, in a litter at each of `doses`."""
        sizes = 3 + rng.binomial(16, 0.6, len(doses))
        litter = np.arange(len(doses)).repeat(sizes)
        effects = rng.multivariate_normal(np.zeros(3), CORRELATIONS, len(doses))[litter].T
        noise, x = rng.standard_normal((3, len(litter))), doses[litter]
        curves = self.death, self.malformation, self.log_weight or (0, 0, 1)
        death, malformation, weight = (a + b * x**power for a, b, power in curves)
        dead = death + 0.55 * effects[0] + noise[0] > 0
        malformed = ~dead & (malformation + 0.7 * effects[1] + noise[1] > 0)
        live = np.bincount(litter, ~dead)[litter]
        weight += 0.09 * effects[2] + 0.08 * (noise[2] - 0.3 * noise[1]) - 0.012 * live
        columns = {"litter": litter, "dose": x, "dead": dead, "malformed": malformed}
        return pd.DataFrame(columns).assign(weight=np.exp(weight))

    def find_bmd(self):
        def simulate_population(dose):
            return self.simulate(np.full(32_000, dose), np.random.default_rng(0))

        controls = simulate_population(0.0)
        cutoff = controls.query("not dead")["weight"].quantile(TAIL) * bool(self.log_weight)

        def compute_risk(rows):
            return (rows["dead"] | rows["malformed"] | (rows["weight"] < cutoff)).mean()

        target = BMR + (1 - BMR) * compute_risk(controls)
        return brentq(lambda x: compute_risk(simulate_population(x)) - target, 0, 2, xtol=1e-4)


TRUTHS = {
    "Weights: malformation leads": (Truth((-1.4, 0.45, 1), (-3, 3.2, 0.6), (0, -0.3, 0.75)), 30),
    "Weights: three equal risks": (Truth((-1.4, 0.9, 1), (-2.4, 1.7, 1), (0, -0.2, 1)), 30),
    "Weights: weight alone": (Truth((-1.4, 0, 1), (-2.4, 0, 1), (0, -0.3, 1.5)), 30),
    "Totals: steep": (Truth((-1.25, 2.4, 1.6), (-2.5, 3.8, 1.1)), 40),
    "Totals: nearly linear": (Truth((-1.25, 1.1, 1), (-2, 1.7, 0.8)), 40),
    "Totals: weak": (Truth((-1.25, 0.4, 1), (-2.2, 0.8, 1)), 40),
}
"""With the number of studies."""


def fit_study(name, replicate):
    """The BMDL of any adverse outcome, and the lowest of the single risks."""
    truth, rng = TRUTHS[name][0], np.random.default_rng([1, list(TRUTHS).index(name), replicate])
    if truth.log_weight:
        data = truth.simulate(np.repeat([0, 1 / 4, 1 / 2, 1], 24), rng)
        model = bl.TeratologyModel(data, weight="weight")
    else:
        model = bl.TeratologyModel(truth.simulate(np.repeat([0, 1, 2, 4, 6], 25) / 6, rng))
    try:
        limits = model.fit(seed=replicate).benchmark_dose(BMR, tail=TAIL)["lower"]
    except bl.ConvergenceError:
        return np.nan, np.nan
    return limits["any"], limits.filter(["death", "malformation", "low_weight"]).min()


def summarise(name, ratios):
    """`ratios` are the results of `fit_study` over the true BMD. A refusal does not cover."""
    joint, single = ratios.T
    shares = (f"{np.mean(x <= 1):.1%}" for x in (joint, single))
    medians = (f"{np.nanmedian(x):.2f}" for x in (joint, joint / single))
    cells = [cell for pair in zip(shares, medians, strict=True) for cell in pair]
    return [name, len(joint), np.isnan(joint).sum(), *cells]


def run():
    rows, pooled = [], []
    for name, (truth, count) in TRUTHS.items():
        limits = run_in_parallel(fit_study, ((name, i) for i in range(count)))
        pooled.append(np.array(limits) / truth.find_bmd())
        rows.append(summarise(name, pooled[-1]))
        print(rows[-1], flush=True)
    rows.append(summarise("All", ratios := np.concatenate(pooled)))
    header = ["Truth", "Studies", "Refused", "Coverage", "BMDL / true BMD"]
    header += ["Coverage of the lowest single", "BMDL / lowest single"]
    return format_table(header, rows), np.mean(ratios[:, 0] <= 1) >= MIN_COVERAGE
