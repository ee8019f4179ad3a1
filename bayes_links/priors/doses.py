"""A prior on an effective or a benchmark dose, which takes the place of one coefficient's."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag, null_space

from bayes_links.arrays import namespace
from bayes_links.arrays.aliases import Array
from bayes_links.design.rows import Rows
from bayes_links.errors import FormulaError, format_list
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.likelihood.predictor import State
from bayes_links.likelihood.responses.counts import CountResponse
from bayes_links.parameters import Parameter
from bayes_links.priors.dose_rows import DoseRows
from bayes_links.priors.joint import Priors, UserPriors


@dataclass(frozen=True)
class NamedDose:
    """Such as ED50, of net risk, or BMD10, of extra risk."""

    name: str
    level: float
    is_benchmark: bool


def find_named_dose(
    prior_names: Iterable[str], parameters: Collection[str] = ()
) -> NamedDose | None:
    matches = [
        re.fullmatch(r"(ED|BMD)(\d+(?:\.\d+)?)", n) for n in prior_names if n not in parameters
    ]
    doses = [NamedDose(m[0], float(m[2]) / 100, m[1] == "BMD") for m in matches if m]
    if len(doses) > 1:
        raise FormulaError(
            f"Only one dose can have a prior; got {format_list(dose.name for dose in doses)}. "
            "Put the other prior on the slope."
        )
    if doses and not 0 < doses[0].level < 1:
        raise FormulaError(f"The level of {doses[0].name} is a percentage above 0 and below 100.")
    return doses[0] if doses else None


def build_link_priors(likelihood: Likelihood, given: UserPriors) -> Priors:
    dose = find_named_dose(given, likelihood.layout.names)
    return DosePriors(likelihood, given, dose) if dose else Priors(likelihood, given)


class DosePriors(Priors):
    """The dose replaces the intercept. A BMD on a scale that includes dose 0 replaces the dose's
    slope instead, since the intercept then sets the risk that it is measured from. It is that of a
    typical group, with the predictor averaged over the settings of a table of doses."""

    def __init__(self, likelihood: Likelihood, given: UserPriors, dose: NamedDose) -> None:
        from bayes_links.priors.user import UserPrior

        response, self._dose = likelihood.response, dose
        if not isinstance(response, CountResponse) or response.design.terms.names[0] != "Intercept":
            raise FormulaError(
                f"A prior on {dose.name} needs a binary or binomial response, and an intercept."
            )
        super().__init__(likelihood, {k: prior for k, prior in given.items() if k != dose.name})
        terms, self._rows = response.design.terms, DoseRows(response.design, dose.name)
        is_logged = self._rows.dose in terms.columns.logged
        self._column = 0
        if dose.is_benchmark and not is_logged:
            main_terms = [term for term, names in terms.uses.items() if names == {self._rows.dose}]
            if not main_terms:
                raise FormulaError(
                    f"A prior on {dose.name} needs a term in {self._rows.dose!r} alone."
                )
            self._column = terms.indices[main_terms[0]][0]
        if conflicts := [j for j in self._given_indices if self._column or j == 0]:
            raise FormulaError(
                f"The prior on {dose.name} cannot be combined with one on "
                f"{likelihood.layout.names[conflicts[0]]}, which it helps to set. Leave out one "
                f"of them."
            )
        self._index = int(response.curve.predictor.column_order[self._column])
        self._tested = response.design.typed.values[self._rows.dose]
        is_transformed = self._tested.min() >= 0 and (is_logged or terms.powers)
        domain = 0.0 if dose.is_benchmark or is_transformed else -np.inf, np.inf
        prior = UserPrior(
            dose.name, given[dose.name], Parameter(dose.name, 1.0, domain, 1.0, domain=domain)
        )
        self.given, self.size = dict(given), self.size - 1
        self.marginals = {dose.name: prior} | self.marginals

    def to_internal_scale(self, standardised: Array, values: Mapping[str, Array]) -> Array:
        dose, j, curve = (
            values[self._dose.name][..., None],
            self._index,
            self.likelihood.response.curve,
        )
        xp, layout = namespace(dose), self.likelihood.layout
        parts = [standardised[..., :j], xp.zeros_like(dose), standardised[..., j:]]
        point = super().to_internal_scale(xp.concatenate(parts, axis=-1), values)
        intercept, slope = np.eye(len(layout.names) + layout.latent_count)[[0, j]]
        state, rows, level = curve.decode(point), self._rows.build(dose), self._dose.level

        def compute_predictor(state: State, rows: Rows) -> Array:
            return curve.predictor.evaluate(state, rows).mean(axis=-1, keepdims=True)

        eta, asymptotes = compute_predictor(state, rows), curve.asymptotes
        excess = (1 - asymptotes.get_maximum(state)) / asymptotes.compute_span(state, rows)
        excess = (excess + xp.zeros_like(eta)).mean(axis=-1, keepdims=True) * float(
            self._dose.is_benchmark
        )
        if not j:
            required = curve.link.quantile(level * (1 + excess), **state.shapes)
            return point + (required - eta) / state.scale * intercept
        undosed, steeper = self._rows.build(xp.zeros_like(dose)), curve.decode(point + slope)
        start = compute_predictor(state, undosed)
        baseline = curve.link.cdf(start, **state.shapes)
        required = curve.link.quantile(baseline + level * (1 - baseline + excess), **state.shapes)
        drift = compute_predictor(steeper, undosed) - start
        step = (required - eta) / (compute_predictor(steeper, rows) - eta - drift)
        return point + step * (slope - drift / state.scale * intercept)

    def _find_axes(self, constraints: np.ndarray) -> np.ndarray:
        """The intercept's comes first."""
        return block_diag(1.0, null_space(constraints[:, 1:]))

    def _encode_starts(self, values: dict[str, np.ndarray]) -> np.ndarray:
        """Each start, with the dose at the centre of its prior and across those tested."""
        doses = np.r_[np.nan, np.quantile(self._tested[self._tested != 0], [0.0, 0.5, 1.0])]
        values["standardised"] = np.delete(values["standardised"], self._index, axis=1)
        repeated = {name: own.repeat(len(doses), axis=0) for name, own in values.items()}
        return self.encode(
            repeated | {self._dose.name: np.tile(doses, len(values["standardised"]))}
        )

    def _list_default_coefficients(self) -> list[str]:
        replaced = self.likelihood.layout.names[self._column]
        return [name for name in super()._list_default_coefficients() if name != replaced]
