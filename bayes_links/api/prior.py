"""Draws from a model's prior."""

from bayes_links.api.posterior import Posterior


class Prior(Posterior):
    """Independent draws from the prior, as `sample_prior` returns them.

    It answers a posterior's calls, except those that measure the fit to the data. Its `idata` has
    the groups `prior` and `prior_predictive`.

    Parameters
    ----------
    model : Model, BivariateModel or IntervalModel
        The model whose prior this is.
    estimator : PosteriorEstimator
        The record of the draws.
    """

    @property
    def heading(self) -> str:
        """The model, in one line."""
        return f"Prior: {self.model.title}"

    def _list_remarks(self) -> list[str]:
        return [
            f"{len(self.estimator.points)} independent draws, seed {self.seed}. The data were not "
            f"used."
        ]
