"""Monotone curves of one study, weighted by their marginal likelihoods."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np
from scipy.special import softmax

from bayes_links.analysis.source import MIN_POOLED_WEIGHT, Source
from bayes_links.bayes.curve_quadrature import CurveQuadrature, integrate_background
from bayes_links.bayes.evidence import CurveProposal, CurveSample
from bayes_links.errors import ConvergenceError
from bayes_links.likelihood.curves.registry import CURVES
from bayes_links.parameters import Role
from bayes_links.priors.curves import CurvePriors
from bayes_links.priors.dose_effect import DoseEffectPriors
from bayes_links.progress import progress
from bayes_links.specification.regression import RegressionSpecification

MIN_SAMPLE_SIZE, TOTAL_SAMPLE_SIZE = 1024, 16_384
"""Of an importance sample. The first doubles for each of a curve's first three shapes.
The curves share the second by their weights, so that an average of few is as precise as any."""
MIN_KEPT_SIZE, TOTAL_KEPT_SIZE = 500, 8000
"""Likewise, of the points from which doses are computed."""
SEED = 0
"""It is fixed, which makes the doses a function of the data alone."""


def _get_prior_weight(curve: str) -> float:
    return CURVES[curve].prior_weight if curve in CURVES else 1.0


def _prepare_curve(specification: RegressionSpecification) -> CurveQuadrature | CurveProposal:
    quadrature = CurveQuadrature.from_priors(specification.priors, str(specification.options.curve))
    return quadrature or CurveProposal.from_priors(specification.priors, SEED)


def _sample_curve(
    specification: RegressionSpecification,
    integrator: CurveQuadrature | CurveProposal,
    share: float,
) -> CurveSample:
    """`share` is its approximate weight. A Sobol sample is most even if its size is a power of
    2."""
    kept_count = max(MIN_KEPT_SIZE, int(share * TOTAL_KEPT_SIZE))
    if isinstance(integrator, CurveQuadrature):
        return CurveSample.from_quadrature(specification, integrator, kept_count, SEED)
    auxiliary = specification.likelihood.layout.auxiliary
    shape_count = sum(
        name == "maximum" or own.role is Role.SHAPE for name, own in auxiliary.items()
    )
    floor = MIN_SAMPLE_SIZE * 2 ** min(shape_count, 3)
    count = 2 ** int(np.ceil(np.log2(max(floor, share * TOTAL_SAMPLE_SIZE))))
    try:
        return integrator.sample(specification, count, kept_count, SEED)
    except ConvergenceError:  # The pilots start from the prior, and can miss a narrow posterior.
        fitted = CurveProposal.from_full_fit(specification.with_priors(integrator.priors), SEED)
        return fitted.sample(specification, count, kept_count, SEED)


def _compute_null_log_evidence(specification: RegressionSpecification) -> float:
    curve = "power" if specification.design.response.is_measurement else "quantal_linear"
    if specification.options.curve != curve:
        specification = specification.with_curve(curve, specification.priors.given)
    priors = cast(CurvePriors | DoseEffectPriors, specification.priors).without_effect()
    if (log_evidence := integrate_background(priors)) is not None:
        return log_evidence
    return _sample_curve(specification, CurveProposal.from_priors(priors, SEED), 0.0).log_evidence


@dataclass(frozen=True, eq=False)
class CurveAverage:
    samples: Mapping[str, CurveSample]
    null_log_evidence: float
    """Of the model in which the dose has no effect."""
    failures: Mapping[str, str]
    """The curves that the options rule out, with the reason."""

    @classmethod
    def from_specifications(
        cls, specifications: Mapping[str, RegressionSpecification], failures: Mapping[str, str]
    ) -> Self:
        """A curve that cannot be integrated is an error: leaving it out would bias the average."""
        integrators = {
            name: _prepare_curve(own)
            for name, own in progress(specifications.items(), "Fitting curves")
        }
        shares = softmax(
            [
                np.log(_get_prior_weight(name)) + own.log_evidence
                for name, own in integrators.items()
            ]
        )
        samples = {
            name: _sample_curve(specifications[name], own, share)
            for (name, own), share in zip(
                progress(integrators.items(), "Integrating"), shares, strict=True
            )
        }
        return cls(
            samples, _compute_null_log_evidence(next(iter(specifications.values()))), failures
        )

    @cached_property
    def specification(self) -> RegressionSpecification:
        """The first curve's. All have the same design."""
        return cast(
            RegressionSpecification, next(iter(self.samples.values())).estimator.specification
        )

    @property
    def prior_weights(self) -> np.ndarray:
        weights = np.array([_get_prior_weight(name) for name in self.samples])
        return weights / weights.sum()

    @property
    def _log_joint(self) -> np.ndarray:
        return np.log(self.prior_weights) + [
            sample.log_evidence for sample in self.samples.values()
        ]

    @cached_property
    def weights(self) -> dict[str, float]:
        """Heaviest first."""
        pairs = zip(self.samples, softmax(self._log_joint).tolist(), strict=True)
        return dict(sorted(pairs, key=lambda pair: -pair[1]))

    @property
    def log_bayes_factor(self) -> float:
        """For a dose effect, against none."""
        return float(np.logaddexp.reduce(self._log_joint) - self.null_log_evidence)

    @property
    def source(self) -> Source:
        weights = {name: w for name, w in self.weights.items() if w >= MIN_POOLED_WEIGHT}
        estimators = [self.samples[name].estimator for name in weights]
        return Source(self.specification, estimators, np.array([*weights.values()]))

    def reweight_prior(self, name: str, shift: float, stretch: float) -> Self:
        """As under `Priors.compute_prior_ratio`."""
        samples = {}
        for curve, sample in self.samples.items():
            draws = sample.estimator.draws
            ratio = draws.priors.compute_prior_ratio(draws.points[0], name, shift, stretch)
            samples[curve] = CurveSample(
                replace(sample.estimator, weights=ratio), sample.log_evidence + np.log(ratio.mean())
            )
        return replace(self, samples=samples)
