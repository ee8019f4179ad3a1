"""Any link family, on Bliss's (1935) beetles. Name a link to fit it in place of Stukel's.

The reference values are maxima refined in mpmath. They agree with the figures commonly quoted from
Prentice (1976), m1 = 0.279, and from Stukel (1988), 0.16 and -0.53. NUTS diverges under a link with
bounded support, which the library's own sampler can fit.
"""

import sys

import arviz as az
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

import bayes_links as bl

REFERENCE = {
    "logit": [-60.717, 34.270],
    "prentice_m1": [-116.205, 63.918, 0.279],
    "omega": [-11.522, 6.511, 3.673],
    "aranda_ordaz_symmetric": [-49.739, 28.101, 0.624],
    "aranda_ordaz_asymmetric": [-39.359, 21.919, -0.009],
    "stukel": [-70.116, 39.351, 0.157, -0.532],
    "pregibon": [-71.028, 39.789, -0.163, 0.322],
    "guerrero_johnson": [-57.234, 32.158, -0.249],
    "morgan_cubic": [-49.302, 27.855, 0.056],
}


def load_data() -> pd.DataFrame:
    """With the dose centred, so that the intercept and the slope are nearly independent."""
    data = bl.datasets.load("beetles")
    return data.assign(x=(data["logdose"] - 1.8) / 0.06)


def factory(data: pd.DataFrame, link_name: str = "stukel") -> pm.Model:
    link = bl.get_link(link_name)
    with pm.Model(coords={"row": data.index}) as model:
        x = pm.Data("x_values", data["x"], dims="row")
        intercept = pm.Normal("Intercept", 0, 3)
        slope = pm.Normal("x", 0, 3)
        shapes = {
            shape.name: pm.TruncatedNormal(
                f"link_{shape.name}", shape.null, 0.5, lower=shape.range[0], upper=shape.range[1]
            )
            for shape in link.free
        }

        # Both tails stay in logs, so that a group with a risk near 1 keeps its precision.
        log_p, log_q = link.log_tails(intercept + slope * x, **shapes)
        pm.Deterministic("risk", pt.exp(log_p), dims="row")
        pm.Binomial("dead", data["n"], logit_p=log_p - log_q, observed=data["dead"], dims="row")
    return model


def specify(data: pd.DataFrame, link_name: str = "stukel") -> bl.Model:
    """The library's model with the same priors, which also gives doses and LOO."""
    priors = {"Intercept": pm.Normal.dist(0, 3), "x": pm.Normal.dist(0, 3)}
    for shape in bl.get_link(link_name).free:
        lower, upper = shape.range
        priors[f"link_{shape.name}"] = pm.TruncatedNormal.dist(
            shape.null, 0.5, lower=lower, upper=upper
        )
    return bl.Model("dead | trials(n) ~ x", data, link=link_name, priors=priors)


if __name__ == "__main__":
    data, (name,) = load_data(), sys.argv[1:] or ["stukel"]
    idata = pm.sample(model=factory(data, name), chains=4, target_accept=0.9, random_seed=1)
    print(az.summary(idata, ci_prob=0.95), specify(data, name).fit(seed=1), sep="\n\n")
    mle = bl.Model("dead | trials(n) ~ logdose", data, link=name).mle()
    print(pd.DataFrame({"reference": REFERENCE.get(name), "MLE": mle.params}))
