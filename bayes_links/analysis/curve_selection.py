"""The curves' maximum likelihood fits, with the flags and the selection rule of EPA's BMDS."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from bayes_links.analysis.curve_tables import LIMIT_NAMES
from bayes_links.analysis.doses import DoseQuery, tabulate_benchmark_doses
from bayes_links.analysis.goodness import test_lack_of_fit
from bayes_links.analysis.residuals import compute_residuals
from bayes_links.analysis.source import Source
from bayes_links.display import join_notes
from bayes_links.errors import ConvergenceError, DataError, FormulaError
from bayes_links.mle.estimator import fit_mle
from bayes_links.progress import progress
from bayes_links.specification.regression import RegressionSpecification

MIN_FIT_P, MAX_RESIDUAL, CLOSE_BMDL_RATIO = 0.1, 2.0, 3.0
"""EPA's thresholds."""


def _assess_fit(
    specification: RegressionSpecification, bmr: float | None, risk: str, level: float
) -> dict[str, object]:
    mle, design = fit_mle(specification), specification.design
    query = DoseQuery(None, None, level, None)
    bmd, bmdl, bmdu = tabulate_benchmark_doses(Source.from_estimator(mle), bmr, risk, query).iloc[
        0
    ][list(LIMIT_NAMES)]
    lower, upper = mle.estimate.likelihood.layout.bounds
    bound_count = np.sum((mle.estimate.point <= lower) | (mle.estimate.point >= upper))
    test = test_lack_of_fit(mle, "pearson")
    df, p_value = test.df + bound_count, test.p_value
    if np.isfinite(df):  # A model of litters has a simulated p-value.
        p_value = chdtrc(df, test.statistic) if df > 0 else np.nan
    doses, group = np.unique(
        design.typed.values[str(design.terms.columns.dose)], return_inverse=True
    )
    weights = design.response.weights * (design.response.trials > 0)
    by_row = np.nan_to_num(compute_residuals(specification.likelihood.response, mle, "pearson"))
    residuals = np.bincount(group, weights * by_row) / np.sqrt(
        np.maximum(np.bincount(group, weights), 1)
    )
    near_bmd, lowest = residuals[np.abs(doses - min(bmd, doses[-1])).argmin()], doses[doses > 0][0]
    failures = {
        "no BMD or BMDL": not (0 < bmdl <= bmd < np.inf),
        f"fit p below {MIN_FIT_P}": p_value < MIN_FIT_P,
        "no degrees of freedom": df <= 0,
        "residual near the BMD beyond 2": abs(near_bmd) > MAX_RESIDUAL,
        "BMD/BMDL above 20": bmd > 20 * bmdl,
        "BMDL over 10-fold below the lowest dose": 10 * bmdl < lowest,
    }
    cautions = {
        "control residual beyond 2": doses[0] == 0 and abs(residuals[0]) > MAX_RESIDUAL,
        "BMD above the highest dose": bmd > doses[-1],
        "BMD/BMDL above 3": 3 * bmdl < bmd <= 20 * bmdl,
        "BMDL over 3-fold below the lowest dose": 3 * bmdl < lowest <= 10 * bmdl,
    }
    return {
        "BMD": bmd,
        "BMDL": bmdl,
        "BMDU": bmdu,
        "loglik": mle.loglik,
        "aic": mle.aic - 2 * bound_count,
        "p_value": p_value,
        "residual": near_bmd,
        "adequate": not any(failures.values()),
        "flags": join_notes(
            *(flag for flag, is_raised in (failures | cautions).items() if is_raised)
        ),
    }


def tabulate_curve_mles(
    specifications: Mapping[str, RegressionSpecification],
    bmr: float | None,
    risk: str,
    level: float,
) -> pd.DataFrame:
    rows = {}
    for name, specification in progress(specifications.items(), "Maximising"):
        if len(specification.design.covariates.columns) > 1:
            raise FormulaError(
                "EPA's rules need a formula with the dose alone. Fit each group apart."
            )
        try:
            rows[name] = _assess_fit(specification, bmr, risk, level)
        except (ConvergenceError, DataError) as error:
            rows[name] = {"adequate": False, "flags": f"failed: {error}"}
    columns = [*LIMIT_NAMES.values(), "loglik", "aic", "p_value", "residual", "adequate", "flags"]
    table = pd.DataFrame(list(rows.values()), pd.Index(rows, name="curve"), columns)
    table.insert(len(columns) - 1, "selected", table.index == select_curve_by_rule(table))
    return table


def select_curve_by_rule(table: pd.DataFrame) -> str | None:
    """Of the adequate curves: the lowest AIC if their BMDLs are close, and else the lowest BMDL."""
    if (adequate := table[table["adequate"]]).empty:
        return None
    is_close = adequate["BMDL"].max() <= CLOSE_BMDL_RATIO * adequate["BMDL"].min()
    return str((adequate["aic"].round(4) if is_close else adequate["BMDL"]).idxmin())
