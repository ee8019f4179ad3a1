"""The specification of the joint model of a teratology study."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from bayes_links.design.table import TableLike
from bayes_links.design.teratology import TeratologyColumns, TeratologyDesign, read_teratology
from bayes_links.errors import FormulaError
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.likelihood.teratology.response import TeratologyResponse
from bayes_links.priors.joint import Priors, UserPriors, normalise_prior_names
from bayes_links.specification.base import Specification


@dataclass(frozen=True, eq=False)
class TeratologySpecification(Specification):
    design: TeratologyDesign
    likelihood: Likelihood[TeratologyResponse]

    @classmethod
    def from_table(
        cls, data: TableLike, columns: TeratologyColumns, priors: UserPriors | None
    ) -> Self:
        if any(isinstance(own, Mapping) for own in (priors or {}).values()):
            raise FormulaError(
                "Historical controls give a population's risk, and this model's backgrounds are a "
                "typical litter's. Use them in compare_curves()."
            )
        likelihood = Likelihood(TeratologyResponse(design := read_teratology(data, columns)))
        return cls(design, likelihood, Priors(likelihood, normalise_prior_names(priors)))

    @property
    def family(self) -> str:
        return "teratology"

    @property
    def title(self) -> str:
        endpoints = (
            "death, malformation and weight"
            if self.design.has_weights
            else "death and malformation"
        )
        return f"{endpoints} against {self.design.columns.dose}, with correlated litter effects"

    @property
    def arguments(self) -> dict[str, Any]:
        return asdict(self.design.columns)
