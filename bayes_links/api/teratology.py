"""The joint model of a teratology study."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

from bayes_links.api.base_model import BaseModel
from bayes_links.api.mle import MLE
from bayes_links.api.teratology_fit import TeratologyMLE
from bayes_links.design.table import TableLike, describe_dropped
from bayes_links.design.teratology import TeratologyColumns
from bayes_links.mle.estimator import MLEstimator, fit_mle
from bayes_links.priors.joint import UserPriors
from bayes_links.specification.teratology import TeratologySpecification

if TYPE_CHECKING:
    from bayes_links.api.posterior import Posterior
    from bayes_links.bayes.estimator import PosteriorEstimator


class TeratologyModel(BaseModel):
    """Death, and then malformation and weight among the living, with correlated litter effects.

    Each curve's shape is a parameter, so that a posterior averages over curves. A row of `data`
    is an implant or, without weights, a litter.

    Parameters
    ----------
    data : table
        A pandas or polars frame, or a dictionary of columns.
    dose : str
        The column of doses, with 0 for controls.
    litter : str or list of str
        The column that names the litters, or several that do so together.
    dead, malformed : str
        A column of 0 and 1, or of a litter's counts. For labels, write the ones that count, as in
        `"status=dead,resorbed"`.
    weight : str, optional
        The column of fetal weights.
    implants : str, optional
        For litter totals, the column of the numbers of implants. By default, `implants`.
    dead_findings : {"raise", "ignore"}
        What to do with a malformation that is recorded for a dead implant.
    priors : dict, optional
        PyMC distributions, by the parameter's name.
    missing : {"raise", "drop"}
        With `"drop"`, a live fetus that lacks a result still counts as alive.
    """

    specification: TeratologySpecification

    def __init__(
        self,
        data: TableLike,
        *,
        dose: str = "dose",
        litter: str | Sequence[str] = "litter",
        dead: str = "dead",
        malformed: str = "malformed",
        weight: str | None = None,
        implants: str | None = None,
        dead_findings: str = "raise",
        priors: UserPriors | None = None,
        missing: str = "raise",
    ) -> None:
        litters = (litter,) if isinstance(litter, str) else tuple(litter)
        columns = TeratologyColumns(
            dose, litters, dead, malformed, weight, implants, dead_findings, missing
        )
        vars(self)["specification"] = TeratologySpecification.from_table(data, columns, priors)
        for note in describe_dropped(self.design.dropped):
            warnings.warn(note, stacklevel=2)

    def mle(self) -> TeratologyMLE:
        """Maximise the likelihood.

        Returns
        -------
        TeratologyMLE
            The fit. A curve's shape often lies on a bound, so prefer the posterior's doses.
        """
        return TeratologyMLE(self, fit_mle(self.specification, {}))

    def _wrap_mle(self, estimator: MLEstimator) -> MLE:
        return TeratologyMLE(self, estimator)

    def _wrap_draws(self, estimator: "PosteriorEstimator") -> "Posterior":
        from bayes_links.api.teratology_posterior import TeratologyPosterior, TeratologyPrior

        return (TeratologyPrior if estimator.is_prior else TeratologyPosterior)(self, estimator)
