"""The priors of a measurement's curve."""

from copy import copy
from dataclasses import replace
from typing import Self

from bayes_links.likelihood.curves.dose_effect import DOSE_POWER
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.priors.defaults import TruncatedNormalPrior
from bayes_links.priors.joint import Priors, UserPriors


class DoseEffectPriors(Priors):
    """The slope may fall below 1 even if the MLE's may not. Otherwise a straight line would lie on
    the edge of the prior, and its BMDL would be too high."""

    def __init__(self, likelihood: Likelihood, given: UserPriors) -> None:
        super().__init__(likelihood, given)
        if "slope" not in given:
            self.marginals["slope"] = TruncatedNormalPrior("log(slope)", DOSE_POWER)

    def without_effect(self) -> Self:
        """With a change in the mean, and in the SD, that is too small to matter."""
        other, auxiliary = copy(self), self.likelihood.layout.auxiliary
        other.marginals, other.given = dict(self.marginals), dict(self.given)
        for name in auxiliary.keys() & {"change", "sd_ratio"}:
            null = auxiliary[name].null
            narrow = replace(auxiliary[name], range=(null - 1e-4, null + 1e-4), prior_sd=2e-5)
            other.marginals[name] = TruncatedNormalPrior(name, narrow)
            other.given.pop(name, None)
        return other
