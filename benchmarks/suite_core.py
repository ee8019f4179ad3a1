"""Posteriors on the beetles against Bambi and rstanarm, and large data against statsmodels."""

from collections.abc import Iterator

from timing import (
    Row,
    format_ess,
    time_bambi_posterior,
    time_call,
    time_in_new_process,
    time_in_r,
    time_our_posterior,
)

import bayes_links as bl

FORMULA = "dead | trials(n) ~ logdose"
WIDE = """
rng = np.random.default_rng(0)
d = pd.DataFrame(rng.normal(size=(10**6, 10)), columns=[f"x{i}" for i in range(10)])
d["y"] = (rng.logistic(size=len(d)) < d @ np.linspace(-1, 1, 10)).astype(int)
formula = "y ~ " + " + ".join(d.columns[:10])
"""
LONG = """
import bayes_links as bl
bl.Model("bought ~ income", bl.datasets.load("cars")).fit().loo()
rng = np.random.default_rng(0)
dose = np.repeat(np.linspace(0, 5, 50), 20_000)
d = pd.DataFrame({"dose": dose, "y": (rng.logistic(size=len(dose)) < dose - 2).astype(int)})
grouped = d.groupby("dose")["y"].agg(["sum", "size"]).reset_index()
"""


def rows() -> Iterator[Row]:
    beetles, bambi_total = bl.datasets.load("beetles"), 0.0
    for link in ("logit", "probit", "cloglog"):
        work = f"Posterior and LOO, beetles, {link}"
        ours, ess = time_our_posterior(FORMULA, beetles, link=link)
        theirs, their_ess = time_bambi_posterior("p(dead, n) ~ logdose", beetles, link=link)
        bambi_total += theirs
        yield Row(work, "Bambi", ours, theirs, 8, format_ess(ess, their_ess))
        theirs, their_ess = time_in_r(
            "library(rstanarm)",
            f"""f <- stan_glm(cbind(dead, n - dead) ~ logdose, binomial("{link}"), d, refresh = 0)
            loo(f); min(f$stan_summary[1:2, "n_eff"])""",
            beetles,
        )
        yield Row(work, "rstanarm", ours, theirs, 2, format_ess(ess, their_ess))
    ours, _ = time_call(lambda: bl.compare_links(FORMULA, beetles, seed=1))
    yield Row("`compare_links`, all 15", "Bambi's three links", ours, bambi_total, 1)

    ours, memory = time_in_new_process(
        f"from bayes_links import Model{WIDE}", "Model(formula, d).mle()"
    )
    theirs, their_memory = time_in_new_process(
        f"import statsmodels.formula.api as smf{WIDE}", "smf.logit(formula, d).fit(disp=0).bse"
    )
    note = f"peak {memory:.0f} MB against {their_memory:.0f}"
    yield Row("MLE, 10^6 rows, 10 covariates", "statsmodels", ours, theirs, 2, note)

    long, memory = time_in_new_process(LONG, "bl.Model('y ~ dose', d).fit().loo()")
    short, less = time_in_new_process(
        LONG, "bl.Model('sum | trials(size) ~ dose', grouped).fit().loo()"
    )
    note = f"{long - short:.2f} s and {memory - less:.0f} MB more"
    yield Row(
        "Posterior and LOO, 10^6 rows on 50 doses", "as 50 rows, plus 1 s", long, short + 1, 1, note
    )
