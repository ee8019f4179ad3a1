"""Multinomial, ordinal and bivariate models against statsmodels, nnet, ordinal, nlme and Bambi."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from statsmodels.miscmodels.ordinal_model import OrderedModel
from timing import (
    Row,
    build_timer,
    format_ess,
    open_r_timer,
    time_bambi_posterior,
    time_interleaved,
    time_our_posterior,
    time_pymc_posterior,
)

import bayes_links as bl

GLS = """
long <- data.frame(d[rep(seq_len(nrow(d)), each = 2), ], id = rep(seq_len(nrow(d)), each = 2),
  k = factor(1:2), y = c(rbind(d$a, d$b)))
logLik(gls(y ~ 0 + k + k:ifelse(k == 1, u, v) + k:w, long, method = "ML",
  correlation = corCompSymm(form = ~ 1 | id), weights = varIdent(form = ~ 1 | k)))"""


def graded(rows: int, covariates: int) -> tuple[str, pd.DataFrame]:
    rng = np.random.default_rng(rows)
    data = pd.DataFrame(rng.normal(size=(rows, covariates))).add_prefix("x")
    severity = data @ rng.normal(0, 0.5, covariates) + rng.logistic(size=rows)
    return f"y ~ {' + '.join(data)}", data.assign(y=np.digitize(severity, [-1, 0.3, 1.5]))


def assay(rows: int) -> tuple[str, pd.DataFrame]:
    """Five doses, and a factor that is stored as text."""
    rng = np.random.default_rng(rows)
    dose, sex = rng.choice([1, 2, 4, 8, 16], rows), rng.choice(["f", "m"], rows)
    severity = np.log(dose / 4) + 0.5 * (sex == "m") + rng.logistic(size=rows)
    grade = np.digitize(severity, [-0.5, 1])
    return "y ~ log(dose) + sex", pd.DataFrame({"dose": dose, "sex": sex, "y": grade})


def miners() -> tuple[str, pd.DataFrame]:
    counts = bl.datasets.load("pneumo")
    each = counts.loc[counts.index.repeat(counts["count"])].reset_index(drop=True)
    grade = each["severity"].map({"normal": 0, "mild": 1, "severe": 2})
    return "y ~ log(years)", each[["years"]].assign(y=grade)


def with_errors(model: bl.Model) -> bl.MLE:
    mle = model.mle()
    assert mle.se.to_numpy().all()
    return mle


def categorical(name: str, formula: str, data: pd.DataFrame, *effort: int) -> Iterator[Row]:
    factor = formula.replace("y ~", "ordered(y) ~")
    patsy = formula.replace("log", "np.log")
    peers = {
        "multinomial": (
            lambda: smf.mnlogit(patsy, data).fit(disp=0).bse,
            "nnet::multinom",
            f"f <- nnet::multinom({factor}, d, Hess = TRUE, trace = FALSE); vcov(f); logLik(f)",
        ),
        "ordinal": (
            lambda: (
                OrderedModel.from_formula(patsy, data, distr="logit").fit(method="bfgs", disp=0).bse
            ),
            "ordinal::clm",
            f"logLik(ordinal::clm({factor}, data = d))",
        ),
    }
    for family, (statsmodels, package, call) in peers.items():
        fit = build_timer(lambda f=family: with_errors(bl.Model(formula, data, family=f)))
        with open_r_timer("", call, data) as r:
            (ours, mle), (theirs, loglik), (other, _) = time_interleaved(
                [fit, r, build_timer(statsmodels)], *effort
            )
        note = f"log-likelihood {mle.loglik:.3f} against {loglik:.3f}"
        work = f"{family.title()} MLE, {name}"
        yield Row(work, f"`{package}`", ours, theirs, 2, note)
        yield Row(work, "statsmodels", ours, other, 2)


def bivariate(rows: int, *effort: int) -> Row:
    rng = np.random.default_rng(rows)
    data = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["u", "v", "w"])
    noise = rng.multivariate_normal([0, 0], [[1, 1], [1, 4]], rows)
    data["a"], data["b"] = data["u"] + data["w"] + noise[:, 0], data["v"] + noise[:, 1]
    formulas = "a ~ u + w", "b ~ v + w"
    fit = build_timer(lambda: with_errors(bl.BivariateModel(formulas, data)))
    with open_r_timer("library(nlme)", GLS, data) as r:
        (ours, mle), (theirs, loglik) = time_interleaved([fit, r], *effort)
    note = f"log-likelihood {mle.loglik:.3f} against {loglik:.3f}"
    return Row(f"Bivariate normal MLE, {rows:,} rows", "`nlme::gls`", ours, theirs, 2, note)


def estimates() -> Iterator[Row]:
    yield from categorical("371 miners, one row each", *miners(), 25, 7)
    yield from categorical("150 rows, dose and sex", *assay(150), 25, 7)
    yield from categorical("200 rows, 3 covariates", *graded(200, 3), 25, 7)
    yield from categorical("2,000 rows, 5 covariates", *graded(2_000, 5), 7, 5)
    yield from categorical("100,000 rows, 8 covariates", *graded(100_000, 8), 3, 1)
    yield bivariate(100, 15, 5)
    yield bivariate(100_000, 1, 1)


def posteriors() -> Iterator[Row]:
    formula, data = graded(200, 2)
    labelled = data.assign(y=pd.Categorical(data["y"], ordered=True))
    for family, theirs_is in (("multinomial", "categorical"), ("ordinal", "cumulative")):
        ours, ess = time_our_posterior(formula, data, family=family)
        theirs, their_ess = time_bambi_posterior(formula, labelled, 1, family=theirs_is)
        work = f"{family.title()} posterior and LOO, 200 rows"
        yield Row(work, "Bambi", ours, theirs, 3, format_ess(ess, their_ess))
    weeks = bl.datasets.load("interval_airquality")
    formulas = "temp_lower ~ wind_lower", "temp_upper ~ wind_upper"
    for family in ("normal", "lognormal", "gamma", "kibble"):
        ours, ess = time_our_posterior(formulas, weeks, kind=bl.BivariateModel, family=family)
        theirs, their_ess = time_pymc_posterior(bl.BivariateModel(formulas, weeks, family=family))
        work = f"Bivariate {family} posterior and LOO, 21 rows"
        yield Row(work, "`pm.sample`", ours, theirs, 3, format_ess(ess, their_ess))


def rows() -> Iterator[Row]:
    yield from estimates()
    yield from posteriors()
