"""Coverage of every kind of interval, under the true model.

The [coverage study](coverage.md) varies the link. Here the model is right, and the data are of the
kinds that strain an interval. Unless a design says otherwise, there are 10 animals at each of 5
doubling doses, and the logit is linear in log dose.

| Design | Truth |
|---|---|
| Regular, linear, flat, falling | Slopes of 1.5, 1, 0.3 and -1.5 |
| Steep | A slope of 6. Most of these assays are separated. |
| Background | 3%, often estimated as 0; a slope of 1.5; 50 animals at doses 0, 1, 3 and 10 |
| Two groups | 20 animals a dose; slopes of 1 and 3, and a potency of 1.5 |
| Categories | 12 animals a dose, in 3 unordered categories |
| Litters | 24 litters of 10, with an SD of 1 |
| Shape | Aranda-Ordaz's asymmetric lambda of 0.5; 50 animals at each of 8 doses |
| Power | A Box-Cox power of 0.3; the same doses |

The entries are the percentages of default 95% intervals that hold the true value; a BMDL and a BMDU
are each one-sided. A NaN limit counts as a miss. The standard error is about 1.8 with 150 data
sets, 1.3 with 300 and 0.9 with 600. To pass, no entry may lie more than 3 standard errors below
95.

One entry is exempt. A posterior's BMDL [discounts](../doses.md#benchmark-doses) curves that are
flatter than linear in dose, and the flat design is such a curve, with its BMD 300 times below the
lowest dose. That BMDL is too high in most data sets, and its `note` must then report the discount.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special
from shared import format_table, run_in_parallel

import bayes_links as bl

DOSES, FORMULA = 2.0 ** np.arange(-2, 3), "y | trials(n) ~ log(dose)"
LINEAR_SLOPE = 1.0
"""Of a logit in log dose whose risk is linear in dose near 0."""
EXPECTED_UNDERCOVERAGE = "Flat", "BMDL"
"""The design and the interval of the one posterior entry that is reported and not judged."""


def contains_truth(found, truth):
    return bool(found["lower"].item() <= truth <= found["upper"].item())


def get_parameter(fit, name):
    return fit.summary().loc[[name]]


def simulate_curve(rng, slope, doses=DOSES, size=10, background=0.0):
    def compute_risk(dose):
        with np.errstate(divide="ignore"):
            return background + (1 - background) * special.expit(slope * np.log(dose / 1.2))

    data = pd.DataFrame({"dose": doses, "n": size, "y": rng.binomial(size, compute_risk(doses))})
    ed10 = 1.2 * np.exp(special.logit(0.1) / slope)

    def check(fit):
        found = {
            "ED50": contains_truth(fit.effective_dose(), 1.2),
            "ED10": contains_truth(fit.effective_dose(0.1), ed10),
            "Slope": contains_truth(get_parameter(fit, "log(dose)"), slope),
            "Risk at dose 0.7": contains_truth(fit.predict({"dose": 0.7}), compute_risk(0.7)),
        }
        if slope > 0:
            bmd = fit.benchmark_dose().iloc[0]
            found |= {"BMDL": bmd["lower"] <= ed10, "BMDU": bmd["upper"] >= ed10}
            if slope < LINEAR_SLOPE:
                found["BMDL, or a note of the discount"] = (
                    found["BMDL"] or "discounted" in bmd["note"]
                )
        if background:
            found["Background"] = contains_truth(get_parameter(fit, "background"), background)
            found["Risk at dose 0"] = contains_truth(fit.predict({"dose": 0}), background)
        return found

    return bl.Model(FORMULA, data, background=bool(background)), check


def simulate_groups(rng):
    eta = np.r_[np.log(DOSES / 1.2), 3 * np.log(DOSES / 0.8)]
    columns = {"dose": np.tile(DOSES, 2), "group": np.repeat(["A", "B"], 5), "n": 20}
    data = pd.DataFrame(columns).assign(y=rng.binomial(20, special.expit(eta)))

    def check(fit):
        found = {"Potency": contains_truth(fit.relative_potency("group"), 1.5)}
        if isinstance(fit, bl.MLE):
            found["Potency, Fieller"] = contains_truth(
                fit.relative_potency("group", method="fieller"), 1.5
            )
            found["Odds ratio"] = contains_truth(fit.odds_ratios().loc[["log(dose)"]], np.e)
        return found

    return bl.Model(f"{FORMULA} * group", data), check


def simulate_categories(rng):
    x = np.log(DOSES)
    shares = special.softmax(np.column_stack([0 * x, 1.2 * (x - 0.3), 0.5 * x - 0.5]), axis=1)
    columns = {"x": x.repeat(3), "y": list("abc") * 5, "count": rng.multinomial(12, shares).ravel()}

    def check(fit):
        return {
            "Crossing": contains_truth(fit.crossing("b", "a"), 0.3),
            "Odds": contains_truth(fit.odds("b", "a", {"x": 1}), np.exp(0.84)),
            "Category's probability": contains_truth(fit.predict({"x": 0}).iloc[[1]], shares[2, 1]),
        }

    return bl.Model("y | weights(count) ~ x", columns, family="multinomial"), check


def simulate_litters(rng):
    dose, effects = np.repeat([0, 1, 2, 3], 6), rng.standard_normal(24)
    y = rng.binomial(10, special.expit(-2 + 0.8 * dose + effects))
    data = pd.DataFrame({"dose": dose, "litter": range(24), "y": y, "n": 10})
    z = np.linspace(-8, 8, 801)
    risks, weights = special.expit(-0.4 + z), special.softmax(-z * z / 2)
    risk = weights @ risks
    vpc = weights @ (risks - risk) ** 2 / (risk * (1 - risk))

    def check(fit):
        return {
            "SD": contains_truth(get_parameter(fit, "sd_litter"), 1),
            "VPC": contains_truth(fit.vpc({"dose": 2}), vpc),
            "ICC": contains_truth(fit.icc(), 1 / (1 + np.pi**2 / 3)),
            "Population's risk": contains_truth(fit.predict({"dose": 2}), risk),
            "Population's ED50": contains_truth(fit.effective_dose(), 2.5),
            "A litter's effect": contains_truth(fit.litter_effects().iloc[[12]], effects[12]),
        }

    return bl.Model("y | trials(n) ~ dose + (1 | litter)", data), check


def simulate_shape(rng, name):
    dose, truth = np.geomspace(0.2, 12, 8), {"link_lambda": 0.5, "lambda_dose": 0.3}[name]
    if name == "link_lambda":
        risk = 1 - (1 + truth * np.exp(1.5 * np.log(dose) - 1)) ** (-1 / truth)
        formula, link = FORMULA, "aranda_ordaz_asymmetric"
    else:
        risk = special.expit(1.2 * special.boxcox(dose, truth) - 1)
        formula, link = "y | trials(n) ~ boxcox(dose)", "logit"
    model = bl.Model(formula, {"dose": dose, "n": 50, "y": rng.binomial(50, risk)}, link=link)
    return model, lambda fit: {f"`{name}`": contains_truth(get_parameter(fit, name), truth)}


DESIGNS = {
    "Regular": (partial(simulate_curve, slope=1.5), 300),
    "Flat": (partial(simulate_curve, slope=0.3), 300),
    "Falling": (partial(simulate_curve, slope=-1.5), 300),
    "Steep": (partial(simulate_curve, slope=6.0), 300),
    "Background": (
        partial(simulate_curve, slope=1.5, doses=np.array([0, 1, 3, 10]), size=50, background=0.03),
        150,
    ),
    "Two groups": (simulate_groups, 300),
    "Categories": (simulate_categories, 300),
    "Litters": (simulate_litters, 150),
    "Shape": (partial(simulate_shape, name="link_lambda"), 150),
    "Power": (partial(simulate_shape, name="lambda_dose"), 150),
    "Linear": (partial(simulate_curve, slope=LINEAR_SLOPE), 300),
}


POSTERIOR_REPLICATE_COUNTS = {"Litters": 600}
"""Where the posterior, which is much the faster engine, gets more data sets than the MLE."""


def check_replicate(design, engine, seed):
    model, check = DESIGNS[design][0](np.random.default_rng([seed, list(DESIGNS).index(design)]))
    return check(model.mle() if engine == "mle" else model.fit(seed=seed))


def run():
    rows, passed = [], True
    for design, (_, count) in DESIGNS.items():
        counts = pd.Series(
            {"mle": count, "posterior": POSTERIOR_REPLICATE_COUNTS.get(design, count)}
        )
        coverages = {
            engine: pd.DataFrame(
                run_in_parallel(check_replicate, ((design, engine, seed) for seed in range(size)))
            ).mean()
            for engine, size in counts.items()
        }
        for name, shares in pd.concat(coverages, axis=1).iterrows():
            is_low = shares <= 0.95 - 3 * np.sqrt(0.95 * 0.05 / counts)
            is_low["posterior"] &= (design, name) != EXPECTED_UNDERCOVERAGE
            passed &= not is_low.any()
            percentages = ["" if np.isnan(share) else f"{100 * share:.0f}" for share in shares]
            rows.append([design, name, "; ".join(map(str, counts.unique())), *percentages])
            print(rows[-1], flush=True)
    return format_table(["Design", "Interval", "Data sets", "MLE", "Posterior"], rows), passed
