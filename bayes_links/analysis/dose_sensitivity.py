"""How a posterior's dose moves when the prior is raised to a power (Kallioinen et al. 2024)."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_links.analysis.misfit import describe_fit_misfit
from bayes_links.analysis.source import Source
from bayes_links.bayes.estimator import PosteriorEstimator
from bayes_links.display import add_note, join_notes
from bayes_links.numerics.importance_sampling import compute_effective_size, normalise_weights
from bayes_links.priors.joint import OUTER_EFFECTS

POWERS = {"as fitted": 1.0, "weakened": 0.5, "strengthened": 2.0}
"""The square root of a normal density has twice its variance."""
MIN_EFFECTIVE_DRAWS = 200


def tabulate_dose_sensitivity(
    posterior: PosteriorEstimator, tabulate: Callable[[Source], pd.DataFrame]
) -> pd.DataFrame:
    terms = posterior.draws.priors.evaluate(posterior.draws.points)[1]
    log_prior = np.ravel(sum(own for name, own in terms.items() if name != OUTER_EFFECTS))
    tables, misfit = {}, describe_fit_misfit(posterior)
    for label, power in POWERS.items():
        log_weights = (power - 1) * log_prior
        weights = None if power == 1 else normalise_weights(log_weights)
        table = tabulate(Source.from_estimator(replace(posterior, weights=weights)))
        size = float(compute_effective_size(log_weights))
        note = f"only {size:.0f} effective draws remain: refit with another prior" * (
            size < MIN_EFFECTIVE_DRAWS
        )
        limits = table.loc[:, :"upper"].drop(columns="se").assign(power=power, note=table["note"])
        tables[label] = add_note(limits, join_notes(note, misfit))
    fitted = tables["as fitted"]
    for table in tables.values():
        for name in ("estimate", "lower"):
            table.insert(len(table.columns) - 1, f"{name} ratio", table[name] / fitted[name])
    return pd.concat(tables, names=["prior"]).droplevel(1)
