"""A random litter intercept for Zhang's pollen study, published from 5-point quadrature."""

import arviz as az
import pandas as pd
import pymc as pm

import bayes_links as bl

PUBLISHED = {"Intercept": -2.613, "high": 1.095, "sd_litter": 3.598**0.5}


def load_data() -> pd.DataFrame:
    data = bl.datasets.load("pollen_litters")
    return data.assign(high=(data["group"] == "high").astype(float))


def factory(data: pd.DataFrame) -> pm.Model:
    member, litters = pd.factorize(data["litter"])
    with pm.Model(coords={"row": data.index, "litter": litters}) as model:
        high = pm.Data("is_high", data["high"], dims="row")
        intercept = pm.Normal("Intercept", 0, 3)
        dose_effect = pm.Normal("high", 0, 2)
        sd = pm.HalfNormal("sd_litter", 2)
        # Standard normal effects times their SD avoid the funnel that small litters cause.
        z = pm.Normal("standardised(effect_litter)", dims="litter")
        effect = pm.Deterministic("effect_litter", sd * z, dims="litter")

        log_p, log_q = bl.get_link("logit").log_tails(
            intercept + dose_effect * high + effect[member]
        )
        pm.Binomial(
            "affected", data["n"], logit_p=log_p - log_q, observed=data["affected"], dims="row"
        )
    return model


def specify(data: pd.DataFrame) -> bl.Model:
    """The library's model with the same priors, which also gives doses and LOO."""
    priors = {
        "Intercept": pm.Normal.dist(0, 3),
        "high": pm.Normal.dist(0, 2),
        "sd_litter": pm.HalfNormal.dist(2),
    }
    return bl.Model("affected | trials(n) ~ high + (1 | litter)", data, priors=priors)


if __name__ == "__main__":
    data = load_data()
    idata = pm.sample(model=factory(data), chains=4, target_accept=0.9, random_seed=1)
    model = specify(data)
    print(az.summary(idata, ci_prob=0.95), model.fit(seed=1), sep="\n\n")
    print(pd.DataFrame({"published": PUBLISHED, "MLE": model.mle().params}))
