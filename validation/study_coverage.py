"""Coverage of the default intervals.

Assays are simulated from four true curves in log dose, with the same ED50 and the same ratio of
ED80 to ED20. Three are links. The fourth, which none of our links describes, has two populations:
normal tolerances, with 15% of the animals more sensitive by 2.5 standard deviations.

- **Bioassay:** 20 animals at each of 6 doubling doses, with true risks from about 5% to 95%.
- **With controls:** 50 animals at dose 0 and at each of 4 doses, with a background of 5% that is
  estimated.

The MLE and the posterior use the logit. The last row is from `compare_links` over all 15 links.

The entries are the percentages of 95% intervals that hold the true dose, and of one-sided 95% BMDLs
(10% extra risk) that lie below the true BMD. Their standard error is about 1 with 400 assays, 2
with 150 and 3 with 60. The last column is the median BMDL over the true BMD.

To pass, the logit's limits must cover no less than 3 standard errors below 95 when it is true. The
safe dose under a wrong link has [its own study](benchmark_dose.md).
"""

from itertools import product

import numpy as np
import pandas as pd
from scipy import stats
from shared import format_table, run_in_parallel

import bayes_links as bl

FORMULA, SLOPE = "y | trials(n) ~ log(dose)", 1.7
DESIGNS = {
    "Bioassay": (2 ** np.arange(-2.5, 3), 20, 0.0),
    "With controls": (np.array([0, 0.15, 0.4, 1, 3]), 50, 0.05),
}
CURVES = {
    "logit": stats.make_distribution(stats.logistic)(),
    "cloglog": stats.make_distribution(stats.gumbel_l)(),
    "loglog": stats.make_distribution(stats.gumbel_r)(),
    "two populations": stats.Mixture([stats.Normal(), stats.Normal(mu=-2.5)], weights=[0.85, 0.15]),
}
ASSAYS = 400
COMPARED_COUNTS = dict.fromkeys(CURVES, 60) | {"logit": 150}
"""Of the assays that also go through `compare_links`, which takes most of the time."""


def check_coverage(design, name, seed):
    (doses, size, background), curve = DESIGNS[design], CURVES[name]
    ed10, ed20, ed50, ed80 = curve.icdf([0.1, 0.2, 0.5, 0.8])
    slope = SLOPE * (ed80 - ed20) / np.log(16)
    with np.errstate(divide="ignore"):
        risk = background + (1 - background) * curve.cdf(ed50 + slope * np.log(doses))
    truth = np.exp([0, (ed10 - ed50) / slope])
    y = np.random.default_rng([seed, size, list(CURVES).index(name)]).binomial(size, risk)
    data = pd.DataFrame({"dose": doses, "n": size, "y": y})
    model = bl.Model(FORMULA, data, background=bool(background))
    mle = model.mle()
    fits = {
        "MLE, profile": (mle, None),
        "MLE, Fieller": (mle, "fieller"),
        "Posterior": (model.fit(seed=seed), None),
    }
    if seed < COMPARED_COUNTS[name]:
        ranking = bl.compare_links(FORMULA, data, seed=seed, background=bool(background))
        fits |= {"All links, pooled": (ranking, None)}
    found = {}
    for label, (fit, method) in fits.items():
        limits = fit.effective_dose([0.5, 0.1], method=method)
        bmdl = fit.benchmark_dose(method=method)["lower"].item() / truth[1]
        found[label] = [*((limits["lower"] <= truth) & (truth <= limits["upper"])), bmdl <= 1, bmdl]
    return found


def run():
    rows, passed = [], True
    for design, curve in product(DESIGNS, CURVES):
        assays = run_in_parallel(check_coverage, ((design, curve, seed) for seed in range(ASSAYS)))
        for label in assays[0]:
            found = np.array([own[label] for own in assays if label in own], dtype=float)
            shares = found[:, :3].mean(axis=0)
            if curve == "logit":
                passed &= shares.min() > 0.95 - 3 * np.sqrt(0.95 * 0.05 / len(found))
            percentages = [f"{100 * share:.0f}" for share in shares]
            bmdl_ratio = f"{np.nanmedian(found[:, 3]):.2f}"
            rows.append([design, curve, label, len(found), *percentages, bmdl_ratio])
            print(rows[-1], flush=True)
    header = ["Design", "True curve", "Limits", "Assays", "ED50", "ED10", "BMDL", "BMDL / BMD"]
    return format_table(header, rows), passed
