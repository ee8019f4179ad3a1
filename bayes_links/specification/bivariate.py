"""The specification of two correlated measurements, or of intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from bayes_links.design.intervals import IntervalDesign
from bayes_links.design.pairs import BivariateDesign
from bayes_links.design.values import validate_rows
from bayes_links.errors import FormulaError, check_choice
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.likelihood.responses.bivariate import BivariateResponse
from bayes_links.likelihood.responses.bivariate_distributions import BIVARIATE_DISTRIBUTIONS
from bayes_links.likelihood.responses.mean_links import MEAN_LINKS
from bayes_links.messages import Message, Option
from bayes_links.priors.joint import Priors, UserPriors, normalise_prior_names
from bayes_links.specification.base import Specification


@dataclass(frozen=True, eq=False)
class BivariateSpecification(Specification):
    design: BivariateDesign
    likelihood: Likelihood[BivariateResponse]
    formula: str | tuple[str, ...]
    distribution_name: str
    links: tuple[str, ...]
    equal_variance: bool

    @classmethod
    def from_design(
        cls,
        design: BivariateDesign,
        formula: str | tuple[str, ...],
        family: str,
        links: str | Sequence[str] | None,
        equal_variance: bool,
        priors: UserPriors | None,
    ) -> Self:
        check_choice("family", family, BIVARIATE_DISTRIBUTIONS)
        distribution = BIVARIATE_DISTRIBUTIONS[family]
        links = distribution.link if links is None else links
        links = (links, links) if isinstance(links, str) else tuple(links)
        if len(links) != 2:
            raise FormulaError(
                t"{Option('links')} is one link for both responses, or two; got {links}."
            )
        for link, equation, label in zip(links, design.equations, design.labels, strict=True):
            check_choice("link", link, MEAN_LINKS)
            column = equation.table[equation.formula.response]
            what = "is" if label == column.name else f"has a {label} that is"
            hint = Message(
                t"The {family} family needs positive values: use {Option('family', 'normal')}."
            )
            validate_rows(
                column,
                distribution.positive and equation.response.values <= 0,
                f"{what} zero or negative",
                hint,
            )
        common = equal_variance or not distribution.negative_rho
        likelihood = Likelihood(BivariateResponse(design, distribution, links, common))
        joint = Priors(likelihood, normalise_prior_names(priors))
        return cls(design, likelihood, joint, formula, family, links, bool(equal_variance))

    @property
    def family(self) -> str:
        return self.distribution_name

    @property
    def title(self) -> str:
        formulas = self.formula if isinstance(self.formula, str) else " and ".join(self.formula)
        pairs = zip(self.links, self.design.labels, strict=True)
        links = ", ".join(f"{link} link for {label}" for link, label in pairs)
        equal = " with equal variances" * (
            self.equal_variance and self.likelihood.response.distribution.negative_rho
        )
        return f"{formulas}, {self.family}{equal}, {links}"

    @property
    def arguments(self) -> dict[str, Any]:
        shared = {"family": self.family, "links": self.links, "equal_variance": self.equal_variance}
        if not isinstance(self.design, IntervalDesign):
            return {"formulas": self.formula, **shared}
        return {"formula": self.formula, "form": "_".join(self.design.labels), **shared}
