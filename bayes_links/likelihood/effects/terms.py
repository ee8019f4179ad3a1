"""The parameters of normal group effects, and what the effects add to the predictor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self, cast

import numpy as np

from bayes_links.arrays import namespace
from bayes_links.arrays.aliases import Array
from bayes_links.design.design import Design
from bayes_links.design.groups import Grouping
from bayes_links.design.rows import Rows
from bayes_links.errors import DataError, FormulaError, format_list
from bayes_links.likelihood.curve import Curve
from bayes_links.likelihood.predictor import State
from bayes_links.parameters import Parameter, Role

GROUP_SD = Parameter(
    "sd",
    0.0,
    (0.0, 30.0),
    2.5,
    domain=(0.0, np.inf),
    start=1.0,
    role=Role.VARIANCE,
    is_relative=True,
)
"""In logit-like units. The prior's scale allows litters that are nearly all or none."""
SLOPE_CORRELATION = Parameter(
    "corr", 0.0, (-1.0, 1.0), 0.7, domain=(-1.0, 1.0), start=0.0, role=Role.VARIANCE
)
"""The prior leans only slightly away from the singular values -1 and 1."""
PARTIAL_CORRELATION = replace(SLOPE_CORRELATION, is_relative=True)
"""Given the effects before both, which keeps the matrix positive definite."""
MAX_SLOPE_OFFSET = 30.0
"""Of a random slope's covariate from 0, in its own SDs."""
MAX_EFFECTS = 5
"""Of one grouping. A quadrature's nodes grow exponentially with them."""


@dataclass(frozen=True)
class RandomTerm:
    """The effects of one grouping."""

    labels: tuple[str, ...]
    columns: tuple[int | None, ...]
    """Of `Rows.slopes`, with None for the intercept."""
    sds: tuple[str, ...]
    correlations: Mapping[tuple[int, int], str]
    """By the indices of the later and the earlier effect."""

    @classmethod
    def from_design(cls, design: Design, group: Grouping) -> Self:
        blocks = design.list_effect_blocks(group)
        columns = tuple(column for block in blocks for column in block)
        labels = tuple("Intercept" if j is None else design.terms.slopes[j] for j in columns)
        if len(set(labels)) < len(labels) or len(labels) > MAX_EFFECTS:
            raise FormulaError(
                f"{group.name} has the effects {format_list(labels, 8)}. A grouping takes each "
                f"once, and up to {MAX_EFFECTS}: write (0 + x | {group.name}) to leave out the "
                f"intercept."
            )

        def build_name(kind: str, *indices: int) -> str:
            slopes = ", ".join(labels[i] for i in indices if columns[i] is not None)
            return (f"{kind}_{group.name}" + f"[{slopes}]" * bool(slopes)).replace("/", "÷")

        pairs = (pair for block in blocks for pair in combinations(map(columns.index, block), 2))
        correlations = {(i, j): build_name("corr", j, i) for j, i in pairs}
        return cls(
            labels, columns, tuple(build_name("sd", i) for i in range(len(labels))), correlations
        )

    def __len__(self) -> int:
        return len(self.sds)

    @property
    def has_slopes(self) -> bool:
        return self.columns != (None,)

    @property
    def names(self) -> list[str]:
        return [*self.sds, *self.correlations.values()]

    def declare_parameters(self, design: Design) -> tuple[dict[str, Parameter], dict[str, float]]:
        """And the units that make the SDs' priors independent of the data's."""
        parameters, units = dict[str, Parameter](), dict.fromkeys(self.sds, 1.0)
        size = design.totals[1] * ~design.patterns.control
        for i, (name, column) in enumerate(zip(self.sds, self.columns, strict=True)):
            parameters[name] = GROUP_SD if column is None else replace(GROUP_SD, start=0.5)
            if column is not None:
                x, first = design.patterns.slopes[:, column], self.sds[0]
                is_centred = self.columns[0] is None and (i, 0) in self.correlations
                mean = np.average(x, weights=size) * is_centred
                units[name] = float(np.average((x - mean) ** 2, weights=size)) ** -0.5
                units[first] = float(np.hypot(units[first], mean * units[name]))
        for (_, j), name in self.correlations.items():
            parameters[name] = PARTIAL_CORRELATION if self._list_earlier(j) else SLOPE_CORRELATION
        return parameters, units

    def _list_earlier(self, index: int) -> list[int]:
        return [j for i, j in self.correlations if i == index]

    def decode_correlations(self, values: dict[str, Array]) -> None:
        """Replace the partial correlations in `values` by the correlations."""
        partial = {pair: values[name] for pair, name in self.correlations.items()}
        for (i, j), name in self.correlations.items():
            for k in reversed(self._list_earlier(j)):
                values[name] = convert_partial_correlation(
                    values[name], partial[i, k], partial[j, k]
                )

    def build_factor(self, values: Mapping[str, Array]) -> list[dict[int, Array]]:
        """The Cholesky factor of the covariance: for each row, its entries by column."""
        rows: list[dict[int, Array]] = []
        for i in range(len(self)):
            row: dict[int, Array] = {}
            for j in self._list_earlier(i):
                row[j] = values[self.correlations[i, j]]
                if earlier := self._list_earlier(j):
                    pivot = namespace(row[j]).maximum(rows[j][j], 1e-9)
                    row[j] = (row[j] - sum(row[k] * rows[j][k] for k in earlier)) / pivot
            rows.append(
                row | {i: _compute_root(1 - sum(r * r for r in row.values())) if row else 1.0}
            )
        return [
            {j: values[sd] * r for j, r in row.items()}
            for sd, row in zip(self.sds, rows, strict=True)
        ]

    def compute_loadings(self, state: State, slopes: Array) -> list[Array]:
        """What each standard normal effect adds to the predictor."""
        if not self.has_slopes:
            return [state.values[self.sds[0]]]
        pairs = list(zip(self.build_factor(state.values), self.columns, strict=True))
        ones = slopes[..., 0] * 0 + 1
        return [
            sum(
                row[j] * (ones if column is None else slopes[..., column])
                for row, column in pairs
                if j in row
            )
            for j in range(len(self))
        ]

    def scale_effects(self, values: Mapping[str, Array], z: Sequence[Array]) -> list[Array]:
        """What the groups add to each coefficient, from their standard normal effects."""
        return [sum(entry * z[j] for j, entry in row.items()) for row in self.build_factor(values)]


def _compute_root(square: Array) -> Array:
    """A difference at a correlation of 1 steps just beyond it."""
    xp = namespace(square)
    return xp.sqrt(xp.maximum(square, 0.0))


def convert_partial_correlation(partial: Array, first: Array, second: Array) -> Array:
    """The correlation of two variables, from that given a third and their own with the third."""
    return first * second + partial * _compute_root((1 - first**2) * (1 - second**2))


@dataclass(frozen=True)
class GroupEffects:
    terms: tuple[RandomTerm, ...]
    """One for each grouping, innermost first."""

    @classmethod
    def from_design(cls, design: Design) -> Self:
        return cls(tuple(RandomTerm.from_design(design, group) for group in design.groups))

    @property
    def inner(self) -> RandomTerm:
        return self.terms[0]

    @property
    def outer(self) -> tuple[RandomTerm, ...]:
        return self.terms[1:]

    def add_parameters(self, curve: Curve, design: Design) -> Curve:
        for term in self.terms:
            curve = curve.with_parameters(*term.declare_parameters(design))
            if len(term.correlations) > 1:
                curve = replace(curve, decoders=(*curve.decoders, term.decode_correlations))
        return curve

    def validate_centred(self, design: Design) -> None:
        """An intercept far from a slope's covariate is so correlated with that slope that a search
        for the maximum stops short of it."""
        for term in self.terms:
            for column in (
                term.columns[i] for i, j in term.correlations if term.columns[j] is None
            ):
                x, name = (
                    design.patterns.slopes[~design.patterns.control, column],
                    design.terms.slopes[cast(int, column)],
                )
                if abs(x.mean()) > MAX_SLOPE_OFFSET * x.std():
                    raise DataError(
                        f"The random slope's covariate {name!r} has a mean of {x.mean():.4g} and "
                        f"an SD of only {x.std():.3g}, so the maximum likelihood cannot be found. "
                        f"Subtract its mean."
                    )

    def compute_sd(self, state: State, rows: Rows) -> np.ndarray:
        """Of the predictor across all groups, at these rows."""
        loadings = (a for term in self.terms for a in term.compute_loadings(state, rows.slopes))
        return np.sqrt(sum(a**2 for a in loadings))
