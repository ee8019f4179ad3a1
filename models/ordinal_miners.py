"""Proportional odds for Ashford's (1959) miners, beside the fit of R's ordinal::clm."""

import arviz as az
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

import bayes_links as bl

REFERENCE = {"log(years)": 2.5968, "threshold[normal]": 9.6761, "threshold[mild]": 10.5817}
LEVELS = ["normal", "mild", "severe"]


def load_data() -> pd.DataFrame:
    """One row for each miner."""
    counts = bl.datasets.load("pneumo")
    return counts.loc[counts.index.repeat(counts["count"]), ["years", "severity"]].reset_index(
        drop=True
    )


def factory(data: pd.DataFrame) -> pm.Model:
    grade = pd.Index(LEVELS).get_indexer(data["severity"])
    with pm.Model(coords={"row": data.index, "cut": LEVELS[:-1]}) as model:
        years = pm.Data("years", data["years"].astype(float), dims="row")
        slope = pm.Normal("log(years)", 0, 5)
        ordered = pm.distributions.transforms.ordered
        threshold = pm.Normal("threshold", [0, 1], 20, dims="cut", transform=ordered)

        # P(grade <= j) is the link of threshold j less the predictor. Any link can stand here.
        at_most = bl.get_link("logit").cdf(threshold - slope * pt.log(years)[:, None])
        probability = pt.diff(pt.pad(at_most, ((0, 0), (1, 1)), constant_values=(0, 1)), axis=1)
        pm.Categorical("severity", probability, observed=grade, dims="row")
    return model


def specify(data: pd.DataFrame) -> bl.Model:
    """The library's model with the same priors, which also gives doses and LOO."""
    priors = {f"threshold[{level}]": pm.Normal.dist(j, 20) for j, level in enumerate(LEVELS[:-1])}
    priors["log(years)"] = pm.Normal.dist(0, 5)
    return bl.Model("severity ~ log(years)", data, family="ordinal", levels=LEVELS, priors=priors)


if __name__ == "__main__":
    data = load_data()
    idata = pm.sample(model=factory(data), chains=4, target_accept=0.9, random_seed=1)
    model = specify(data)
    print(az.summary(idata, ci_prob=0.95), model.fit(seed=1), sep="\n\n")
    print(pd.DataFrame({"reference": REFERENCE, "MLE": model.mle().params}))
