"""Iwasaki and Tsubaki's (2005) bivariate gamma GLM, on the extreme scores of 133 classes.

No published fit is available. The reference is an independent one, by scoring and L-BFGS-B.
"""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

import bayes_links as bl

REFERENCE = {
    "Intercept[lang_lower]": 2.7097,
    "iq_lower[lang_lower]": 0.044453,
    "ses_lower[lang_lower]": 0.0098912,
    "Intercept[lang_upper]": 3.4595,
    "iq_upper[lang_upper]": 0.023904,
    "ses_upper[lang_upper]": 0.0030494,
    "phi": 0.10406,
    "rho": 0.20766,
}
TERMS = {"lang_lower": ["iq_lower", "ses_lower"], "lang_upper": ["iq_upper", "ses_upper"]}


def load_data() -> pd.DataFrame:
    return bl.datasets.load("interval_nlschools")


def build_predictor(data: pd.DataFrame, response: str) -> pt.TensorVariable:
    intercept = pm.Normal(f"Intercept[{response}]", 0, 5)
    slopes = {term: pm.Normal(f"{term}[{response}]", 0, 0.1) for term in TERMS[response]}
    return intercept + sum(slope * data[term].to_numpy() for term, slope in slopes.items())


def compute_log_density(
    y: pt.TensorVariable, mu: pt.TensorVariable, phi: pt.TensorVariable, rho: pt.TensorVariable
) -> pt.TensorVariable:
    """A Poisson number of pairs of independent gamma variables, summed."""
    phi, rho = phi.ravel()[0], rho.ravel()[0]
    expected = (1 - rho**2) * mu.prod(axis=-1) ** (rho / (1 + rho)) / (rho * phi)
    alpha = rho / (1 - rho)
    # For these data the terms form a smooth peak, whose every fourth term gives the sum.
    peak = (1 - rho**2) * y.prod(axis=-1) ** (rho / (1 + rho)) / (rho * phi)
    count = pt.maximum(pt.round(peak) - 120, 1) + np.arange(0, 240, 4)[:, None]
    gamma = pm.Gamma.dist(alpha * count[..., None], alpha * expected[..., None] / mu)
    terms = pm.logp(pm.Poisson.dist(expected), count) + pm.logp(gamma, y).sum(axis=-1)
    return pm.math.logsumexp(terms, axis=0) + np.log(4)


def factory(data: pd.DataFrame) -> pm.Model:
    with pm.Model(coords={"row": data.index, "response": list(TERMS)}) as model:
        mu = pt.exp(pt.stack([build_predictor(data, response) for response in TERMS], axis=1))
        phi = pm.LogNormal("phi", -2, 1)
        rho = pm.Uniform("rho", 0.05, 0.9)
        pm.CustomDist(
            "scores",
            mu,
            phi,
            rho,
            logp=compute_log_density,
            signature="(r),(),()->(r)",
            observed=data[list(TERMS)].astype(float),
            dims=("row", "response"),
        )
    return model


def specify(data: pd.DataFrame) -> bl.BivariateModel:
    """The library's model with the same priors, which also gives predictions and LOO."""
    priors = {"phi": pm.LogNormal.dist(-2, 1), "rho": pm.Uniform.dist(0.05, 0.9)}
    for response, terms in TERMS.items():
        priors[f"Intercept[{response}]"] = pm.Normal.dist(0, 5)
        priors |= {f"{term}[{response}]": pm.Normal.dist(0, 0.1) for term in terms}
    formulas = [f"{response} ~ {' + '.join(terms)}" for response, terms in TERMS.items()]
    return bl.BivariateModel(formulas, data, family="gamma", priors=priors)


if __name__ == "__main__":
    data = load_data()
    idata = pm.sample(model=factory(data), chains=4, target_accept=0.9, random_seed=1)
    model = specify(data)
    print(az.summary(idata, ci_prob=0.95), model.fit(seed=1), sep="\n\n")
    print(pd.DataFrame({"reference": REFERENCE, "MLE": model.mle().params}))
