"""A Box-Cox dose scale for Collett's moths, as fitted by Ishikawa (2007)."""

import arviz as az
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

import bayes_links as bl

PUBLISHED = {"Intercept": -4.006, "boxcox(dose)": 2.39, "sex[T.male]": 1.099, "lambda_dose": -0.25}


def load_data() -> pd.DataFrame:
    return bl.datasets.load("moths")


def factory(data: pd.DataFrame) -> pm.Model:
    with pm.Model(coords={"row": data.index}) as model:
        log_dose = pt.log(pm.Data("dose", data["dose"].astype(float), dims="row"))
        male = pm.Data("male", (data["sex"] == "male").astype(float), dims="row")
        intercept = pm.Normal("Intercept", 0, 5)
        slope = pm.Normal("boxcox(dose)", 0, 3)
        sex_effect = pm.Normal("sex[T.male]", 0, 2)
        power = pm.Normal("lambda_dose", 0.25, 0.75)

        transformed = pt.expm1(power * log_dose) / power
        predictor = intercept + slope * transformed + sex_effect * male
        log_p, log_q = bl.get_link("logit").log_tails(predictor)
        pm.Binomial("dead", data["n"], logit_p=log_p - log_q, observed=data["dead"], dims="row")
    return model


def specify(data: pd.DataFrame) -> bl.Model:
    """The library's model with the same priors, which also gives doses and LOO."""
    priors = {
        "Intercept": pm.Normal.dist(0, 5),
        "boxcox(dose)": pm.Normal.dist(0, 3),
        "sex[T.male]": pm.Normal.dist(0, 2),
        "lambda_dose": pm.Normal.dist(0.25, 0.75),
    }
    return bl.Model("dead | trials(n) ~ boxcox(dose) + sex", data, priors=priors)


if __name__ == "__main__":
    data = load_data()
    idata = pm.sample(model=factory(data), chains=4, target_accept=0.9, random_seed=1)
    model = specify(data)
    print(az.summary(idata, ci_prob=0.95), model.fit(seed=1), sep="\n\n")
    print(pd.DataFrame({"published": PUBLISHED, "MLE": model.mle().params}))
