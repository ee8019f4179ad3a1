"""Lima Neto and colleagues' bivariate normal GLM, on the lowest and highest scores of 133 classes.

Their own data are not available. The reference is an independent fit that nlme::gls confirms.
"""

import arviz as az
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

import bayes_links as bl

REFERENCE = {
    "Intercept[lang_lower]": 12.746,
    "iq_lower[lang_lower]": 1.0586,
    "ses_lower[lang_lower]": 0.25214,
    "Intercept[lang_upper]": 25.174,
    "iq_upper[lang_upper]": 1.3566,
    "ses_upper[lang_upper]": 0.14991,
    "phi": 23.169,
    "rho": 0.2174,
}
TERMS = {"lang_lower": ["iq_lower", "ses_lower"], "lang_upper": ["iq_upper", "ses_upper"]}


def load_data() -> pd.DataFrame:
    return bl.datasets.load("interval_nlschools")


def build_predictor(data: pd.DataFrame, response: str) -> pt.TensorVariable:
    intercept = pm.Normal(f"Intercept[{response}]", 0, 50)
    slopes = {term: pm.Normal(f"{term}[{response}]", 0, 5) for term in TERMS[response]}
    return intercept + sum(slope * data[term].to_numpy() for term, slope in slopes.items())


def factory(data: pd.DataFrame) -> pm.Model:
    with pm.Model(coords={"row": data.index, "response": list(TERMS)}) as model:
        mu = pt.stack([build_predictor(data, response) for response in TERMS], axis=1)
        phi = pm.LogNormal("phi", 3, 2)
        rho = pm.Uniform("rho", -1, 1)

        # phi is the variance of either response given the other.
        covariance = phi / (1 - rho**2) * pt.stack([[1.0, rho], [rho, 1.0]])
        pm.MvNormal("scores", mu, covariance, observed=data[list(TERMS)], dims=("row", "response"))
    return model


def specify(data: pd.DataFrame) -> bl.BivariateModel:
    """The library's model with the same priors, which also gives predictions and LOO."""
    priors = {"phi": pm.LogNormal.dist(3, 2), "rho": pm.Uniform.dist(-1, 1)}
    for response, terms in TERMS.items():
        priors[f"Intercept[{response}]"] = pm.Normal.dist(0, 50)
        priors |= {f"{term}[{response}]": pm.Normal.dist(0, 5) for term in terms}
    formulas = [f"{response} ~ {' + '.join(terms)}" for response, terms in TERMS.items()]
    return bl.BivariateModel(formulas, data, equal_variance=True, priors=priors)


if __name__ == "__main__":
    data = load_data()
    idata = pm.sample(model=factory(data), chains=4, target_accept=0.9, random_seed=1)
    model = specify(data)
    print(az.summary(idata, ci_prob=0.95), model.fit(seed=1), sep="\n\n")
    print(pd.DataFrame({"reference": REFERENCE, "MLE": model.mle().params}))
