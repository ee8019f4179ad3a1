"""What every model specification holds, whatever its response."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, Self

from bayes_links.design.design import Design
from bayes_links.design.pairs import BivariateDesign
from bayes_links.design.teratology import TeratologyDesign
from bayes_links.errors import FormulaError
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.messages import Option
from bayes_links.priors.joint import Priors


@dataclass(frozen=True, eq=False)
class Specification(ABC):
    design: Design | BivariateDesign | TeratologyDesign
    likelihood: Likelihood
    priors: Priors
    original: Self | None = field(default=None, kw_only=True)
    """As it was built, if a fit has since selected another quadrature."""

    @property
    @abstractmethod
    def family(self) -> str: ...

    @property
    @abstractmethod
    def title(self) -> str: ...

    @property
    @abstractmethod
    def arguments(self) -> dict[str, Any]:
        """Those of the model's class that make it again from `design.data`, priors aside."""

    @property
    def formula_design(self) -> Design | BivariateDesign:
        if isinstance(self.design, TeratologyDesign):
            raise FormulaError(
                "A TeratologyModel already averages over curves, and is not ranked. Use each "
                "fit's loo()."
            )
        return self.design

    def describe_data(self) -> list[str]:
        return self.design.describe()

    def with_priors(self, priors: Priors) -> Self:
        """With the same priors on another quadrature or partition of the likelihood."""
        return replace(
            self, likelihood=priors.likelihood, priors=priors, original=self.original or self
        )

    def require_likelihood(self) -> None:
        if self.family == "quasi_binomial":
            raise FormulaError(
                t"A quasi-binomial model has no likelihood, and so no posterior. Use mle(), or "
                t"{Option('family', 'beta_binomial')}."
            )
