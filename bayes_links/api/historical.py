"""Past control groups as a prior for the background."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayes_links.design.groups import read_grouping
from bayes_links.design.response import read_counts
from bayes_links.design.table import TableLike, build_model_table, convert_to_frame, has_column
from bayes_links.design.values import validate_rows
from bayes_links.display import Block, Displayable
from bayes_links.errors import DataError, format_list
from bayes_links.priors.historical import BetaMixture, compute_predictive, fit_beta_mixture

if TYPE_CHECKING:
    from pytensor.tensor import TensorVariable

EVENT_NAMES, TRIAL_NAMES = (
    ("affected", "events", "y", "dead", "malformed"),
    ("n", "trials", "total"),
)


def fit_historical_controls(
    data: TableLike,
    events: str | None = None,
    trials: str | None = None,
    *,
    study: str | None = None,
    robust_weight: float = 0.2,
) -> "HistoricalControls":
    """Turn past control groups into a robust meta-analytic prior for `background`.

    Parameters
    ----------
    data : table
        One row for each study's control group or, with `study`, for each of its litters.
    events, trials : str, optional
        The columns of counts, unless they are named like `affected` and `n`.
    study : str, optional
        The column that labels the studies. Each study's counts are then summed, and divided by the
        design effect of its litters.
    robust_weight : float
        The prior probability that the new controls are unlike the old.

    Returns
    -------
    HistoricalControls
        For `priors=`, by itself or as the value of `"background"`.
    """
    if not (isinstance(robust_weight, Real) and 0 <= robust_weight < 1):
        raise DataError(f"robust_weight lies from 0 to below 1; got {robust_weight!r}.")
    frame = convert_to_frame(data)
    events, trials = (
        events or _find_column(frame, "events", EVENT_NAMES),
        trials or _find_column(frame, "trials", TRIAL_NAMES),
    )
    table = build_model_table(frame, [events, trials, *filter(None, [study])], "raise")[0]
    y, n = read_counts(table[events]), read_counts(table[trials])
    validate_rows(
        table[events], y > n, "has more events than trials", "Check whether the two are swapped."
    )
    validate_rows(table[trials], n == 0, "is 0", "Leave out empty groups.")
    design_effect = 1.0
    if study:
        y, n, design_effect = _sum_litters(y, n, read_grouping((study,), table).member)
    x, probabilities, heterogeneity = compute_predictive(y / design_effect, n / design_effect)
    mixture = fit_beta_mixture(x, probabilities)
    return HistoricalControls(
        mixture,
        float(robust_weight),
        heterogeneity,
        design_effect,
        pd.DataFrame({"events": y, "trials": n}),
    )


def _find_column(frame: pd.DataFrame, option: str, default_names: Sequence[str]) -> str:
    if len(found := [name for name in default_names if has_column(frame, name)]) != 1:
        raise DataError(
            f"Name the column of {option} in {option}=. The columns are: "
            f"{format_list(frame.columns, 12)}."
        )
    return found[0]


def _sum_litters(
    y: np.ndarray, n: np.ndarray, member: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Each study's totals, and Rao and Scott's design effect, pooled over the studies."""
    events, trials, litters = (np.bincount(member, x) for x in (y, n, None))
    risk, used = events / trials, litters > 1
    observed = (
        np.bincount(member, (y - n * risk[member]) ** 2) * litters / np.maximum(litters - 1, 1)
    )
    expected = (trials * risk * (1 - risk))[used].sum()
    return events, trials, max(float(observed[used].sum() / expected), 1.0) if expected else 1.0


@dataclass(frozen=True, repr=False, eq=False)
class HistoricalControls(Displayable, Mapping[str, "TensorVariable"]):
    """A prior for `background`, as `fit_historical_controls` returns it.

    Parameters
    ----------
    informative : BetaMixture
        The predicted risk of a new control group.
    robust_weight : float
        Of the vague component that is mixed in.
    heterogeneity : float
        The median SD of the log odds between studies.
    design_effect : float
        By which the counts were divided.
    studies : DataFrame
        The `events` and `trials` of each.
    """

    informative: BetaMixture
    robust_weight: float
    heterogeneity: float
    design_effect: float
    studies: pd.DataFrame

    @property
    def mixture(self) -> BetaMixture:
        """The prior, with its vague component last."""
        return self.informative.add_vague_component(self.robust_weight)

    @property
    def effective_sample_size(self) -> float:
        """How many independent control animals the prior is worth."""
        return self.mixture.compute_effective_size()

    def compute_borrowing(self, events: float, trials: float) -> float:
        """Find the weight of the historical information, given the current controls.

        Parameters
        ----------
        events, trials : float
            Of the current control group, divided by any design effect.

        Returns
        -------
        float
            The posterior weight of the informative components, which falls to 0 under a conflict.
        """
        if not 0 <= events <= trials:
            raise DataError(f"events lies from 0 to trials; got {events} of {trials}.")
        return float(
            self.mixture.update(events, trials).weights[: len(self.informative.weights)].sum()
        )

    def __getitem__(self, name: str) -> "TensorVariable":
        import pymc as pm

        if name != "background":
            raise KeyError(name)
        mixture = self.mixture
        return pm.Mixture.dist(mixture.weights, pm.Beta.dist(mixture.alphas, mixture.betas))

    def __iter__(self) -> Iterator[str]:
        return iter(["background"])

    def __len__(self) -> int:
        return 1

    def _build_blocks(self) -> list[Block]:
        mixtures, levels = (
            {"predicted": self.informative, "robust": self.mixture},
            {"estimate": 0.5, "lower": 0.025, "upper": 0.975},
        )
        rows = {
            name: {key: own.compute_quantile(p) for key, p in levels.items()}
            | {"effective_sample_size": own.compute_effective_size()}
            for name, own in mixtures.items()
        }
        events, trials = self.studies.sum()
        return [
            f"Historical controls: {len(self.studies)} studies, {events:.0f} events in "
            f"{trials:.0f}",
            pd.DataFrame.from_dict(rows, "index"),
            f"Limits are 95%. SD of the log odds between studies {self.heterogeneity:.2g}; design "
            f"effect {self.design_effect:.3g}; weight of the vague component "
            f"{self.robust_weight:g}",
        ]
