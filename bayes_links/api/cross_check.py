"""The result of `cross_check`."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from bayes_links.api.mle import MLE
from bayes_links.display import Block, Displayable

MAX_DIFFERENCE_IN_SE, MAX_LOGLIK_DIFFERENCE = 1e-3, 0.01
"""Far below what could change a conclusion, and above what either search leaves."""


@dataclass(frozen=True, repr=False, eq=False)
class CrossCheck(Displayable):
    """Our maximum likelihood fit beside PyMC's mode under flat priors.

    Parameters
    ----------
    mle : MLE
        Our fit.
    map : Series
        PyMC's mode.
    map_loglik : float
        The log-likelihood there, by PyMC's graph.
    """

    mle: MLE
    map: pd.Series
    map_loglik: float

    @cached_property
    def table(self) -> pd.DataFrame:
        """Both fits, and their difference in standard errors."""
        table = pd.DataFrame({"mle": self.mle.params, "map": self.map, "se": self.mle.se})
        return table.assign(difference_in_se=(self.map - self.mle.params) / self.mle.se)

    @property
    def worst(self) -> float:
        """The largest difference, in standard errors."""
        return float(self.table["difference_in_se"].abs().max())

    @property
    def loglik_difference(self) -> float:
        """PyMC's log-likelihood, less ours."""
        return self.map_loglik - self.mle.loglik

    @property
    def ok(self) -> bool:
        """Whether they agree to 0.01 in log-likelihood and, if regular, to 0.001 errors."""
        is_close = self.mle.status != "converged" or self.worst <= MAX_DIFFERENCE_IN_SE
        return bool(is_close and abs(self.loglik_difference) <= MAX_LOGLIK_DIFFERENCE)

    def _build_blocks(self) -> list[Block]:
        return [
            f"MLE against PyMC's flat-prior MAP: {self.mle.model.title}",
            self.table,
            f"Log-likelihood {self.mle.loglik:.5f} against {self.map_loglik:.5f}",
            self.mle.message,
            "The two fits agree." if self.ok else "THE TWO FITS DISAGREE: do not rely on either.",
        ]
