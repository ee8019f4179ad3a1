"""Laplace's approximation over the effects of all groupings at once, with its gradient.

The curvature of the innermost groups' effects is block diagonal. They are eliminated, which leaves
a dense matrix for the other effects alone. Shifts are in standardised units.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import csr_array

from bayes_links.arrays import ignore_float_errors, numpy_ops
from bayes_links.errors import DataError
from bayes_links.likelihood.effects.integrator import GroupIntegrator
from bayes_links.likelihood.effects.slots import Slots
from bayes_links.numerics.differences import build_central_stencil

MAX_OUTER_EFFECTS, MAX_EFFECT_PAIRS = 3_000, 50_000_000
"""The second is of an innermost and an outer effect. Both bound a dense matrix."""
SHIFT_STEP, PARAMETER_STEP, MODE_TOLERANCE, MAX_NEWTON_STEPS = 4e-3, 1e-4, 1e-7, 60
MIN_CURVATURE = 1e-12

type Conditionals = Callable[[np.ndarray], np.ndarray]


class _Curvature:
    """I + Z' W Z, factorised. Row n of Z holds `loadings[:, n]` at the effects `index[:, n]`, of
    which the first `size` are its innermost group's."""

    def __init__(self, system: "LaplaceSystem", loadings: np.ndarray, weights: np.ndarray) -> None:
        self._system, self._weights, size = system, weights, system.size
        member, count, outer_count = system.member, system.group_count, system.outer_count
        inner, self._outer = loadings[:size], loadings[size:]
        blocks = self._sum_by_group(inner[:, None] * (inner * weights)) + np.eye(size)
        factors = np.sqrt(blocks) if size == 1 else np.linalg.cholesky(blocks)
        self._whiten = 1 / factors if size == 1 else np.linalg.inv(factors)
        self._inner = np.einsum("nij,jn->in", self._whiten[member], inner)
        self._outer_index = index = system.index[size:] - size * count
        cross = (self._inner * weights)[:, None] * self._outer
        self._cross = csr_array(
            (np.bincount(system.cross_entry, cross.ravel()), *system.cross_structure),
            (size * count, outer_count),
        )
        pairs = index[:, None] * outer_count + index
        dense = np.bincount(
            pairs.ravel(), (self._outer[:, None] * (self._outer * weights)).ravel(), outer_count**2
        )
        schur = (
            dense.reshape(outer_count, outer_count)
            + np.eye(outer_count)
            - (self._cross.T @ self._cross).toarray()
        )
        self._factor = cho_factor(schur, lower=True, check_finite=False)
        self.half_log_determinant = (
            np.log(factors.diagonal(0, 1, 2)).sum() + np.log(self._factor[0].diagonal()).sum()
        )

    def _sum_by_group(self, products: np.ndarray) -> np.ndarray:
        """From (i, j, slot) to (group, i, j)."""
        system = self._system
        sums = [
            np.bincount(system.member, x, system.group_count)
            for x in products.reshape(system.size**2, -1)
        ]
        return np.transpose(sums).reshape(-1, system.size, system.size)

    def solve(self, right: np.ndarray) -> np.ndarray:
        """For (effect, column)."""
        split, shape = self._cross.shape[0], (*self._whiten.shape[:2], right.shape[1])
        inner = (self._whiten @ right[:split].reshape(shape)).reshape(split, -1)
        outer = cho_solve(self._factor, right[split:] - self._cross.T @ inner, check_finite=False)
        inner = self._whiten.mT @ (inner - self._cross @ outer).reshape(shape)
        return np.vstack([inner.reshape(split, -1), outer])

    def solve_rows(self) -> np.ndarray:
        """For each row of Z, the inverse times that row, at the row's own effects."""
        system, index = self._system, self._outer_index
        inverse = cho_solve(self._factor, np.eye(system.outer_count), check_finite=False)
        coupling = (self._cross @ inverse)[system.index[: system.size, None], index]
        from_outer = (coupling * self._outer).sum(axis=1)
        within = self._sum_by_group(from_outer[:, None] * (self._inner * self._weights))
        inner = (
            self._inner - from_outer + np.einsum("nij,jn->in", within[system.member], self._inner)
        )
        outer = (inverse[index[:, None], index] * self._outer).sum(axis=1)
        return np.vstack(
            [
                np.einsum("nji,jn->in", self._whiten[system.member], inner),
                outer - (coupling * self._inner[:, None]).sum(axis=0),
            ]
        )


class LaplaceSystem:
    """Each search for the effects' mode starts from the last one found."""

    def __init__(self, integrator: GroupIntegrator) -> None:
        self._integrator, response = integrator, integrator.response
        design, (slots, self._constants) = response.design, response.pool_slots()
        self._slots = Slots(slots.row[None], tuple(values[None] for values in slots.data))
        self._rows = design.patterns[design.pattern[slots.row]]
        self.size, self.outer_count = len(integrator.effects.inner), response.layout.latent_count
        self.member, self.group_count = (
            design.groups[0].member[slots.row],
            len(design.groups[0].labels),
        )
        inner_count = self.size * self.group_count
        if (
            self.outer_count > MAX_OUTER_EFFECTS
            or self.outer_count * inner_count > MAX_EFFECT_PAIRS
        ):
            raise DataError(
                f"The groupings besides {design.groups[0].name} have {self.outer_count:,} effects. "
                f"The limit is {MAX_OUTER_EFFECTS:,}, or {MAX_EFFECT_PAIRS:,} over the "
                f"{inner_count:,} of {design.groups[0].name}. Use fewer group terms."
            )
        positions = np.arange(-len(response.layout.names), self.outer_count)
        outer = [z for term in integrator.split_outer_effects(positions, slots.row) for z in term]
        inner = self.size * self.member + np.arange(self.size)[:, None]
        self.index = np.vstack([inner, *(z + inner_count for z in outer)])
        keys = inner[:, None] * self.outer_count + self.index[self.size :] - inner_count
        keys, self.cross_entry = np.unique(keys.ravel(), return_inverse=True)
        rows, columns = np.divmod(keys, max(self.outer_count, 1))
        self.cross_structure = columns, np.searchsorted(rows, np.arange(inner_count + 1))
        self._mode = np.zeros(inner_count + self.outer_count)

    @property
    def slot_count(self) -> int:
        return len(self.member)

    def _build_conditionals(
        self, point: np.ndarray, present: np.ndarray
    ) -> tuple[Conditionals, np.ndarray]:
        """Each slot's log-likelihood given its shift, and the loadings as (effect, slot)."""
        response, rows = self._integrator.response, self._rows
        state, etas = response.compute_predictors(point, rows)
        own = response.build_conditional(
            state, [eta[None] for eta in etas], rows[None], self._slots
        )
        loadings = [
            a
            for term in self._integrator.effects.terms
            for a in term.compute_loadings(state, rows.slopes)
        ]
        matrix = np.array(np.broadcast_arrays(*loadings, present)[:-1]) / state.scale
        return lambda shift: numpy_ops.times(
            present, own.compute_loglik(shift[:, None])[:, 0]
        ), matrix

    def _sum_by_effect(self, loadings: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Z' times `values`."""
        return np.bincount(self.index.ravel(), (loadings * values).ravel(), len(self._mode))

    def _compute_shift(self, loadings: np.ndarray, effects: np.ndarray) -> np.ndarray:
        return np.einsum("en,en->n", loadings, effects[self.index])

    def _find_mode(
        self, f: Conditionals, loadings: np.ndarray
    ) -> tuple[np.ndarray, float, _Curvature]:
        """By Newton's method with step halving. Also the log joint density and its curvature."""
        effects, previous, value = self._mode, np.zeros(len(self._mode)), -np.inf
        for _ in range(MAX_NEWTON_STEPS):
            level, slope, weights = _differentiate(f, self._compute_shift(loadings, effects))
            found = level.sum() - effects @ effects / 2
            if not found > value - 1e-9 * (1 + abs(found)):
                effects = (effects + previous) / 2
                continue
            curvature, previous, value = _Curvature(self, loadings, weights), effects, found
            step = curvature.solve((self._sum_by_effect(loadings, slope) - effects)[:, None])[:, 0]
            if np.abs(step).max() < MODE_TOLERANCE:
                break
            if self._integrator.response.is_gaussian:
                # The step is exact, and the curvature constant.
                previous = effects + step
                value = (
                    f(self._compute_shift(loadings, previous)[None]).sum() - previous @ previous / 2
                )
                break
            effects = effects + step / max(
                np.abs(self._compute_shift(loadings, step)).max() / 3, 1.0
            )
        if not np.isfinite(value):
            raise np.linalg.LinAlgError("The log-likelihood is not finite at any effects tried.")
        self._mode = previous
        return previous, value, curvature

    def _select_present(self, counts: np.ndarray) -> np.ndarray:
        return 1.0 * self._integrator.find_present(counts)[self.member]

    @ignore_float_errors()
    def find_outer_modes(self, point: np.ndarray) -> np.ndarray:
        mode = self._find_mode(*self._build_conditionals(point, np.ones(self.slot_count)))[0]
        return mode[len(mode) - self.outer_count :]

    @ignore_float_errors()
    def compute_loglik(self, point: np.ndarray, counts: np.ndarray) -> float:
        present = self._select_present(counts)
        try:
            _, value, curvature = self._find_mode(*self._build_conditionals(point, present))
        except np.linalg.LinAlgError:
            return -np.inf
        return value - curvature.half_log_determinant + present @ self._constants

    @ignore_float_errors()
    def compute_score(
        self, point: np.ndarray, counts: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """The gradient is that of a surrogate in which the mode, the inverse curvature and an
        adjoint vector are constants. The information is the average one of Gilmour et al.
        (1995)."""
        response, present = self._integrator.response, self._select_present(counts)
        f, loadings = self._build_conditionals(point, present)
        try:
            mode, value, curvature = self._find_mode(f, loadings)
        except np.linalg.LinAlgError:
            return -np.inf, np.zeros(len(point)), np.eye(len(point))
        shift, solved = self._compute_shift(loadings, mode), curvature.solve_rows()
        (_, slope, weights), leverage = _differentiate(f, shift), (solved * loadings).sum(axis=0)
        tilt, adjoint = 0.0, np.zeros(len(mode))
        if not response.is_gaussian:
            ahead, behind = (_differentiate(f, shift + sign * SHIFT_STEP)[2] for sign in (1, -1))
            tilt = -leverage * (ahead - behind) / (4 * SHIFT_STEP)
            adjoint = curvature.solve(self._sum_by_effect(loadings, tilt)[:, None])[:, 0]
        adjoint_shift = self._compute_shift(loadings, adjoint)
        by_loading = slope * adjoint[self.index] - weights * solved

        def evaluate_surrogate(moved: np.ndarray) -> tuple[np.ndarray, ...]:
            g, own = self._build_conditionals(moved, present)
            level, slope, weights = _differentiate(g, self._compute_shift(own, mode))
            total = (
                level.sum()
                - leverage @ weights / 2
                + adjoint_shift @ slope
                + np.vdot(by_loading, own)
            )
            return total, slope, level, np.log(weights)

        matrix = self._rows.matrix
        score = list((slope + tilt - adjoint_shift * weights) @ matrix)
        columns, extra = list(weights * matrix.T), np.zeros(len(point))
        group_names = [name for term in self._integrator.effects.terms for name in term.names]
        stencil = np.clip(
            build_central_stencil(point, PARAMETER_STEP, len(score)), *response.layout.domain
        )
        for j, (up, down) in enumerate(zip(*stencil, strict=True), len(score)):
            pairs = zip(evaluate_surrogate(up), evaluate_surrogate(down), strict=True)
            total, slopes, levels, log_weights = ((a - b) / (up[j] - down[j]) for a, b in pairs)
            name = response.layout.names[j]
            score.append(total)
            columns.append(
                -slopes * (2**0.5 if name in group_names else 0.5**0.5 if name == "sigma" else 1)
            )
            extra[j] = levels @ levels if name in getattr(response, "rho_names", ()) else 0.0
            if response.is_gaussian:  # The scatter within a slot informs only the residual SD.
                extra[j] = present * (self._slots.data[0][0] - 1) @ log_weights**2 / 2
        weighted = np.array(columns)
        projected = np.transpose([self._sum_by_effect(loadings, column) for column in weighted])
        information = (weighted / weights) @ weighted.T - projected.T @ curvature.solve(projected)
        loglik = value - curvature.half_log_determinant + present @ self._constants
        return loglik, np.array(score), information + np.diag(extra)


def _differentiate(f: Conditionals, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each slot's log-likelihood, its slope, and minus its second derivative if that is
    positive."""
    below, level, above = f(shift + SHIFT_STEP * np.array([[-1.0], [0.0], [1.0]]))
    curvature = np.maximum((2 * level - below - above) / SHIFT_STEP**2, MIN_CURVATURE)
    return level, (above - below) / (2 * SHIFT_STEP), curvature
