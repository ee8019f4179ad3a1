"""The links between a measurement's mean and its predictor."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayes_links.arrays.aliases import Array, Namespace
from bayes_links.pickling import reduce_with_functions


@dataclass(frozen=True)
class MeanLink:
    link: Callable[[Array], Array]
    mean: Callable[[Namespace, Array], Array]
    slope: Callable[[Array], Array]
    """Of the mean in the predictor, as a function of the mean."""

    def __reduce__(self) -> tuple[object, ...]:
        return reduce_with_functions(self)


MEAN_LINKS = {
    "identity": MeanLink(lambda mu: mu, lambda xp, eta: eta, np.ones_like),
    "log": MeanLink(np.log, lambda xp, eta: xp.exp(eta), lambda mu: mu),
    "inverse": MeanLink(lambda mu: 1 / mu, lambda xp, eta: 1 / eta, lambda mu: -(mu**2)),
}
