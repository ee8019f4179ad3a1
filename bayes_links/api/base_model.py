"""What every model offers, whatever its response."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, Self, cast

import pandas as pd

from bayes_links.api.cross_check import CrossCheck
from bayes_links.api.mle import MLE
from bayes_links.bayes.draws import resolve_seed, validate_sample_size
from bayes_links.bayes.log_posterior import prepare_sampling
from bayes_links.design.design import Design
from bayes_links.design.pairs import BivariateDesign
from bayes_links.design.table import TableLike
from bayes_links.design.teratology import TeratologyDesign
from bayes_links.display import Block, Displayable
from bayes_links.errors import FormulaError
from bayes_links.mle.estimator import MLEstimator
from bayes_links.priors.joint import Priors
from bayes_links.specification.base import Specification

if TYPE_CHECKING:
    import pymc as pm
    from xarray import DataTree

    from bayes_links.api.posterior import Posterior
    from bayes_links.api.prior import Prior
    from bayes_links.bayes.estimator import PosteriorEstimator

PYMC_QUADRATURE_ERROR = 1e-3
"""In log-likelihood, around the mode. A tenth of what `cross_check` allows."""


class BaseModel(Displayable):
    """A model is immutable, and validates its input when it is made."""

    specification: Specification

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A Model is immutable. Make a new one to change {name}.")

    @classmethod
    def _wrap(cls, specification: Specification) -> Self:
        model = object.__new__(cls)
        vars(model)["specification"] = specification.original or specification
        return model

    @property
    def title(self) -> str:
        """The formula and the options, in one line."""
        return self.specification.title

    @property
    def family(self) -> str:
        """The name of the response's distribution."""
        return self.specification.family

    @property
    def options(self) -> dict[str, Any]:
        """The arguments that make this model again from `design.data`, priors aside."""
        return self.specification.arguments

    @property
    def design(self) -> Design | BivariateDesign | TeratologyDesign:
        """The validated data. `design.data` holds the columns and rows in use."""
        return self.specification.design

    @property
    def priors(self) -> Priors:
        """The default priors, and those that were given."""
        return self.specification.priors

    def describe(self) -> list[str]:
        """Describe the data.

        Returns
        -------
        list of str
            Sentences on the totals, the groups, the controls and any dropped rows.
        """
        return self.specification.describe_data()

    @abstractmethod
    def mle(self) -> MLE:
        """Maximise the likelihood.

        Returns
        -------
        MLE
            The fit.
        """

    def fit(
        self,
        *,
        seed: int | None = None,
        draws: int = 1000,
        chains: int = 4,
        sampler: str = "auto",
        **nuts_options: float,
    ) -> "Posterior":
        """Sample the posterior.

        Parameters
        ----------
        seed : int, optional
            Makes the result repeatable.
        draws : int
            The number in each chain.
        chains : int
            The number of chains.
        sampler : {"auto", "batch", "nuts"}
            The default is the batch route, with NUTS as its fallback.
        **nuts_options : dict
            `target_accept`, `tune`, `max_treedepth` or `cores`, which apply whenever NUTS runs.

        Returns
        -------
        Posterior
            Draws that have passed the convergence checks.
        """
        validate_sample_size(draws, chains)  # Before ArviZ's import, which takes seconds.
        from bayes_links.bayes.sampling import sample_posterior

        estimator = sample_posterior(
            self.specification,
            seed=seed,
            draws=draws,
            chains=chains,
            sampler=sampler,
            nuts_options=nuts_options,
        )
        return self._wrap_draws(estimator)

    def sample_prior(
        self, *, seed: int | None = None, draws: int = 1000, chains: int = 4
    ) -> "Prior":
        """Draw from the prior.

        Parameters
        ----------
        seed : int, optional
            Makes the result repeatable.
        draws, chains : int
            As in `fit`.

        Returns
        -------
        Prior
            It gives the prior's doses, predictions and plots, as a posterior does.
        """
        validate_sample_size(draws, chains)
        from bayes_links.bayes.prior import sample_prior

        estimator = sample_prior(self.specification, (chains, draws), resolve_seed(seed))
        return cast("Prior", self._wrap_draws(estimator))

    def load_draws(self, idata: "DataTree", *, seed: int = 0) -> "Posterior":
        """Turn your own draws into a posterior. Those of another model are refused.

        Parameters
        ----------
        idata : DataTree
            From `pm.sample` on `to_pymc()`, with or without `integrate`.
        seed : int
            Of what is drawn later: group effects, replicates and refits.

        Returns
        -------
        Posterior
            If the draws fail a convergence check, its summary and its doses say so.
        """
        from bayes_links.bayes.external import read_external_draws

        self.specification.require_likelihood()
        return self._wrap_draws(read_external_draws(self.specification, idata, resolve_seed(seed)))

    def to_pymc(
        self, *, data: TableLike | None = None, flat: bool = False, integrate: bool | None = None
    ) -> "pm.Model":
        """Build an ordinary PyMC model.

        Parameters
        ----------
        data : table, optional
            Other rows, which get the encoding and the priors of the model's own. Without the
            response's column, the outcome is an unobserved variable.
        flat : bool
            Make every prior uniform over its range.
        integrate : bool, optional
            Integrate the litter effects out, or else make the hierarchy explicit. The default is
            the first, unless `data` has no response and names fitted litters.

        Returns
        -------
        pymc.Model
            In which the named parameters give the `predictor`, and that gives the `risk`.
        """
        from bayes_links.bayes.graph.factory import build_pymc_model

        priors = self._select_quadrature()
        priors = Priors(priors.likelihood, {}) if flat else priors
        return build_pymc_model(self.specification, priors, data, flat=flat, integrate=integrate)

    def map(self) -> pd.Series:
        """Find the posterior mode under the model's priors, by PyMC's own search.

        Returns
        -------
        Series
            The parameters, by name.
        """
        from bayes_links.bayes.mode import find_map

        return find_map(self.specification, self._select_quadrature(), flat=False)[0]

    def cross_check(self) -> CrossCheck:
        """Compare the MLE with PyMC's mode under flat priors.

        Returns
        -------
        CrossCheck
            Both fits, with a verdict in `ok`.
        """
        from bayes_links.bayes.laplace_check import find_laplace_maximum, validate_laplace_size
        from bayes_links.bayes.mode import find_map

        self.specification.require_likelihood()
        if any(
            parameter.grid for parameter in self.specification.likelihood.layout.auxiliary.values()
        ):
            raise FormulaError(
                "PyMC searches a range of powers, not a grid. Use bounds= to cross-check."
            )
        if self.specification.likelihood.needs_laplace:
            validate_laplace_size(self.specification.likelihood)
            fit = (mle := self.mle()).estimator.estimate
            return CrossCheck(
                mle, *find_laplace_maximum(self.specification, fit.point, fit.covariance)
            )
        mle = self.mle()
        return CrossCheck(
            mle,
            *find_map(
                self.specification, Priors(mle.estimator.specification.likelihood, {}), flat=True
            ),
        )

    def _wrap_mle(self, estimator: MLEstimator) -> MLE:
        return MLE(self, estimator)

    def _wrap_draws(self, estimator: "PosteriorEstimator") -> "Posterior":
        from bayes_links.api.posterior import Posterior
        from bayes_links.api.prior import Prior

        return (Prior if estimator.is_prior else Posterior)(self, estimator)

    def _select_quadrature(self) -> Priors:
        self.specification.require_likelihood()
        if not self.design.groups:
            return self.priors
        return prepare_sampling(self.priors, PYMC_QUADRATURE_ERROR, rough=False)[0]

    def _build_blocks(self) -> list[Block]:
        priors = [] if self.family == "quasi_binomial" else self.priors.describe()
        return [f"Model: {self.title}", *self.describe(), *priors]
