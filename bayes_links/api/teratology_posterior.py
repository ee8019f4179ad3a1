"""The draws of the joint model."""

from typing import Any

import numpy as np
import pandas as pd

from bayes_links.analysis.endpoints import EndpointDoses
from bayes_links.analysis.posterior_influence import TrackedQuantiles, tabulate_posterior_influence
from bayes_links.api.posterior import Posterior
from bayes_links.api.prior import Prior
from bayes_links.api.teratology_fit import TeratologyFit
from bayes_links.errors import check_choice, check_level
from bayes_links.files.writing import Destination
from bayes_links.likelihood.teratology.population import list_endpoints

MAX_PARETO_K = 0.7
"""ArviZ's limit. LOO's own is lower, and each refit takes as long as the fit."""


class TeratologyPosterior(TeratologyFit, Posterior):
    """The posterior of a `TeratologyModel`."""

    def influence(
        self, endpoint: str = "any", *, bmr: float = 0.05, tail: float = 0.01, level: float = 0.95
    ) -> pd.DataFrame:
        """Measure what leaving out each litter would change.

        Parameters
        ----------
        endpoint : str
            Whose BMD and BMDL to follow.
        bmr, tail, level : float
            As in `benchmark_dose`.

        Returns
        -------
        DataFrame
            By litter. `shift[BMDL]` is in the dose's units, and a parameter's shift in posterior
            SDs.
        """
        check_choice("endpoint", endpoint, list_endpoints(self._joint.design))
        doses = EndpointDoses(self._joint, bmr, tail)
        tracked = TrackedQuantiles(
            {"BMD": 0.5, "BMDL": 1 - check_level(level, 0.5)},
            lambda points: (np.exp(doses.find_log_doses(points, [endpoint])[:, 0]), True),
        )
        return tabulate_posterior_influence(
            self.estimator, self.loo(refit=False), tracked, MAX_PARETO_K
        ).rename_axis("litter")

    def report(self, path: Destination, **options: Any) -> None:
        """Write a self-contained HTML page.

        Parameters
        ----------
        path : path
            The file to write.
        **options : dict
            `bmr`, `tail`, `level`, the dose's `units`, and the name of the data's `source`.
        """
        from bayes_links.api.teratology_report import TeratologyReport

        self._require_data("report()")
        TeratologyReport(self, **options).write(path)


class TeratologyPrior(TeratologyPosterior, Prior):
    """Draws from the prior of a `TeratologyModel`."""
