"""Baseline-category logits for Ashford's (1959) miners, beside the fit of R's VGAM::vglm."""

import arviz as az
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

import bayes_links as bl

REFERENCE = [-8.936, 2.165, -11.975, 3.067]
LEVELS = ["normal", "mild", "severe"]


def load_data() -> pd.DataFrame:
    """One row for each miner."""
    counts = bl.datasets.load("pneumo")
    return counts.loc[counts.index.repeat(counts["count"]), ["years", "severity"]].reset_index(
        drop=True
    )


def factory(data: pd.DataFrame) -> pm.Model:
    category = pd.Index(LEVELS).get_indexer(data["severity"])
    with pm.Model(coords={"row": data.index, "category": LEVELS[1:]}) as model:
        years = pm.Data("years", data["years"].astype(float), dims="row")
        intercept = pm.Normal("Intercept", 0, 20, dims="category")
        slope = pm.Normal("log(years)", 0, 5, dims="category")

        # The log odds against the first category, whose own are 0.
        log_odds = intercept + slope * pt.log(years)[:, None]
        logits = pt.concatenate([pt.zeros_like(years)[:, None], log_odds], axis=1)
        pm.Categorical("severity", logit_p=logits, observed=category, dims="row")
    return model


def specify(data: pd.DataFrame) -> bl.Model:
    """The library's model with the same priors, which also gives doses and LOO."""
    priors = {f"Intercept[{level}]": pm.Normal.dist(0, 20) for level in LEVELS[1:]}
    priors |= {f"log(years)[{level}]": pm.Normal.dist(0, 5) for level in LEVELS[1:]}
    return bl.Model(
        "severity ~ log(years)", data, family="multinomial", levels=LEVELS, priors=priors
    )


if __name__ == "__main__":
    data = load_data()
    idata = pm.sample(model=factory(data), chains=4, target_accept=0.9, random_seed=1)
    model = specify(data)
    print(az.summary(idata, ci_prob=0.95), model.fit(seed=1), sep="\n\n")
    print(pd.DataFrame({"reference": REFERENCE, "MLE": model.mle().params}))
