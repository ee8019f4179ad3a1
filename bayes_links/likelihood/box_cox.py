"""The columns of the design that depend on estimated powers.

They are made orthonormal again at each power, so that a power is nearly independent of the
coefficients and the default prior means the same under all of them.
"""

from collections.abc import Mapping

import numpy as np

from bayes_links.arrays import namespace
from bayes_links.arrays.aliases import Array
from bayes_links.design.design import Design
from bayes_links.design.powers import box_cox
from bayes_links.design.rows import Rows

REFERENCE_ROWS = 48
"""Orthonormality only conditions the problem, so a sample of the rows can define it."""


class BoxCoxColumns:
    def __init__(self, design: Design) -> None:
        terms, patterns = design.terms, design.patterns
        self.powers = [power.name for power in terms.powers]
        self.members = [np.flatnonzero(terms.power_of == k) for k in range(len(self.powers))]
        """For each power, which of the Box-Cox columns it acts on."""
        size = design.totals[1] * ~patterns.control
        self.parameters = {
            power.name: power.parameter(patterns.x[~patterns.control, k])
            for k, power in enumerate(terms.powers)
        }
        # Dividing x by its geometric mean shifts each column by a multiple of its base. That is
        # harmless only where the base is itself in the model.
        self._bases = (patterns.box_cox_columns.T * size) @ patterns.matrix / size.sum()
        residual_fraction = (
            size
            @ (patterns.box_cox_columns - patterns.matrix @ self._bases.T) ** 2
            / (size @ patterns.box_cox_columns**2)
        )
        self._units = np.ones(len(self.powers))
        for k, members in enumerate(self.members):
            x, used = np.abs(patterns.x[:, k]), (patterns.x[:, k] != 0) & (size > 0)
            if np.all(residual_fraction[members] < 1e-14):
                self._units[k] = np.exp(np.average(np.log(x[used]), weights=size[used]))
        self._references = [
            self._select_reference_rows(patterns, size, k) for k in range(len(self.powers))
        ]

    def _select_reference_rows(
        self, patterns: Rows, size: np.ndarray, k: int
    ) -> tuple[Rows, np.ndarray, np.ndarray]:
        """Rows that stand for the data, their shares, and the projection on the fixed columns."""
        chosen = np.flatnonzero(size)
        share = size[chosen] / size.sum()
        if len(chosen) > REFERENCE_ROWS + 4 * patterns.matrix.shape[1]:
            # The other columns break ties, so that the order of the rows decides nothing.
            others = patterns.matrix.sum(axis=1) + np.pi * patterns.box_cox_columns.sum(axis=1)
            selected, ordered = [], chosen[np.lexsort((others[chosen], patterns.x[chosen, k]))]
            count = (REFERENCE_ROWS + 4 * patterns.matrix.shape[1]) // len(self.members[k]) + 3
            for j in self.members[k]:
                rows = ordered[patterns.box_cox_columns[ordered, j] != 0]
                quantiles = (np.arange(count) + 0.5) / count * size[rows].sum()
                selected += [rows[np.searchsorted(np.cumsum(size[rows]), quantiles)], rows[[0, -1]]]
            chosen, copies = np.unique(np.concatenate(selected), return_counts=True)
            share = copies / copies.sum()
        rows, root = patterns[chosen], np.sqrt(share)
        return rows, share, (np.linalg.pinv(rows.matrix * root[:, None], rcond=1e-8) * root).T

    def _transform(self, rows: Rows, k: int, values: Mapping[str, Array]) -> Array:
        power = values[self.powers[k]]
        return box_cox(namespace(power), rows.x[..., k] / self._units[k], power)

    def decode(self, coordinates: Array, values: Mapping[str, Array]) -> tuple[list[Array], Array]:
        """Each Box-Cox column's coefficient, and what must come off the fixed coefficients."""
        xp, slopes, projection = namespace(coordinates), {}, 0.0
        for k, members in enumerate(self.members):
            rows, share, project = self._references[k]
            transformed = self._transform(rows, k, values)
            projections = [(transformed * rows.box_cox_columns[:, j]) @ project for j in members]
            residuals = [
                transformed * rows.box_cox_columns[:, j] - a @ rows.matrix.T
                for j, a in zip(members, projections, strict=True)
            ]
            if len(members) == 1:
                own = (
                    coordinates[..., members]
                    / xp.sqrt((residuals[0] ** 2) @ share + 1e-24)[..., None]
                )
            else:
                stacked = xp.stack(residuals, axis=-2)
                gram = (stacked * share) @ stacked.mT * (1 + 1e-12 * np.eye(len(members)))
                own = xp.solve(
                    xp.cholesky(gram + 1e-24 * np.eye(len(members))).mT,
                    coordinates[..., members, None],
                )[..., 0]
            for i, j in enumerate(members):
                slopes[j] = own[..., i : i + 1]
                projection = projection + slopes[j] * projections[i]
        return [slopes[j] for j in sorted(slopes)], projection

    def evaluate(self, slopes: list[Array], values: Mapping[str, Array], rows: Rows) -> Array:
        return sum(
            self._transform(rows, k, values)
            * sum(slopes[j] * rows.box_cox_columns[..., j] for j in members)
            for k, members in enumerate(self.members)
        )

    def to_reported_scale(
        self, slopes: list[Array], values: Mapping[str, Array]
    ) -> tuple[list[Array], Array]:
        """The slopes of boxcox(x) itself, and what must come off the fixed coefficients."""
        slopes, shift = list(slopes), 0.0
        for k, members in enumerate(self.members):
            power = values[self.powers[k]]
            for j in members:
                slopes[j] = slopes[j] * self._units[k] ** -power
                shift = (
                    shift
                    + slopes[j] * box_cox(namespace(power), self._units[k], power) * self._bases[j]
                )
        return slopes, shift
