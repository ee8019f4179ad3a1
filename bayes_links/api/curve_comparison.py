"""Monotone curves of one study, and the benchmark dose averaged over them."""

import warnings
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayes_links.analysis.curve_average import CurveAverage
from bayes_links.analysis.curve_selection import tabulate_curve_mles
from bayes_links.analysis.curve_tables import (
    LIMIT_NAMES,
    describe_curve_priors,
    select_limits,
    tabulate_expected_counts,
    tabulate_prior_sensitivity,
)
from bayes_links.analysis.curve_verdict import Verdict, describe_average_misfit, judge_study
from bayes_links.analysis.dose_quantity import Levels, build_targets
from bayes_links.analysis.doses import (
    DoseQuery,
    resolve_benchmark,
    select_default_bmr,
    tabulate_benchmark_doses,
)
from bayes_links.analysis.misfit import describe_fit_misfit
from bayes_links.analysis.ranking import Ranking, rank_scores
from bayes_links.api.benchmark_report import BenchmarkOptions, write_benchmark_report
from bayes_links.api.comparison import Comparison
from bayes_links.api.model import Model
from bayes_links.api.posterior import Posterior
from bayes_links.bayes.draws import resolve_seed
from bayes_links.bayes.estimator import PosteriorEstimator
from bayes_links.design.controls import describe_control_dispersion
from bayes_links.design.table import TableLike, describe_dropped
from bayes_links.display import Block, add_note
from bayes_links.errors import DataError, FormulaError, check_choice, check_level
from bayes_links.files.stored_comparison import write_curve_average
from bayes_links.files.writing import Destination
from bayes_links.progress import progress
from bayes_links.specification.curve_set import build_curve_specifications
from bayes_links.specification.litter_defaults import describe_litter_family
from bayes_links.specification.regression import RegressionSpecification

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def compare_curves(
    formula: str,
    data: TableLike,
    curves: Iterable[str] | None = None,
    *,
    seed: int | None = None,
    **model_options: Any,
) -> "CurveComparison":
    """Fit monotone dose-response curves, and weight them by their marginal likelihoods.

    Repeated rows of counts at the doses are modelled as beta-binomial litters, unless `family` is
    given or the formula has a group term. Rows of single fetuses are grouped by a column named
    like `litter`, `dam` or `mother`, or by a repeated `id` of 4 or more fetuses on average,
    unless the formula has a group term or uses that column.

    Parameters
    ----------
    formula : str
        With the untransformed dose, such as `affected | trials(n) ~ dose`. Other terms and groups
        scale the dose.
    data : table
        A pandas or polars frame, or a dictionary of columns.
    curves : list of str, optional
        By default, the ten curves of a risk or the three of a measurement, which `Model` lists.
    seed : int, optional
        Of the chains in `fits`, and so of LOO. The weights and doses do not depend on it.
    **model_options : dict
        Arguments of `Model`.

    Returns
    -------
    CurveComparison
        The verdict, the weights and the averaged doses.

    Examples
    --------
    >>> import bayes_links as bl
    >>> study = {"dose": [0, 10, 30, 100, 200], "n": [50] * 5, "y": [3, 6, 11, 28, 43]}
    >>> bl.compare_curves("y | trials(n) ~ dose", study).status
    'dose effect'
    """
    for name in model_options.keys() - {"curve"}:
        check_choice("option", name, Model.__init__.__kwdefaults__ or {})
    seed = resolve_seed(seed)
    specifications, failures = build_curve_specifications(formula, data, curves, model_options)
    design = next(iter(specifications.values())).design
    for note in describe_dropped(design.dropped) + describe_control_dispersion(design):
        warnings.warn(note, stacklevel=2)
    return CurveComparison(CurveAverage.from_specifications(specifications, failures), seed)


class CurveComparison(Comparison):
    """Monotone curves weighted by their marginal likelihoods, as `compare_curves` returns them.

    Parameters
    ----------
    average : CurveAverage
        The curves' samples and evidences.
    seed : int
        Of the chains in `fits`.
    """

    def __init__(self, average: CurveAverage, seed: int) -> None:
        self.average, self.seed = average, seed

    @cached_property
    def fits(self) -> dict[str, Posterior]:  # type: ignore[override]
        """Each curve's posterior, as Markov chains. They are sampled when first needed."""
        return {
            name: Model._wrap(own).fit(seed=self.seed)
            for name, own in progress(self._specifications.items(), "Sampling curves")
        }

    @cached_property
    def table(self) -> pd.DataFrame:
        """Each curve's weight, log evidence, LOO and default benchmark dose, heaviest first."""
        samples, weights = self.average.samples, self.average.weights
        evidences = [samples[name].log_evidence for name in weights]
        table = pd.DataFrame({"weight": weights.values(), "log_evidence": evidences}, list(weights))
        doses: pd.DataFrame = self.benchmark_dose(by_model=True)
        if doses.index.is_unique:  # With several settings, `by_model=True` gives their doses.
            table = table.join(doses[list(LIMIT_NAMES)].rename(columns=LIMIT_NAMES))
        table = table.join(self._ranking.table[["elpd", "elpd_diff", "dse"]]).assign(note="")
        table.loc[
            [name for name in weights if describe_fit_misfit(samples[name].estimator)], "note"
        ] = "does not fit"
        for name, reason in self.average.failures.items():
            table.loc[name, ["weight", "note"]] = [0.0, f"failed: {reason}"]
        return table

    @property
    def weights(self) -> str:
        """The method of weighting."""
        return "marginal likelihood"

    @cached_property
    def model(self) -> Model:
        """The first curve's model. All have the same data and family."""
        return Model._wrap(self.average.specification)

    @property
    def heading(self) -> str:
        """The formula, in one line."""
        return f"Benchmark dose: {self.model.formula}"

    @cached_property
    def misfit(self) -> str:
        """A sentence if the data clearly contradict every curve, and otherwise empty."""
        return describe_average_misfit(self.average)

    @property
    def status(self) -> str:
        """The verdict in a few words.

        It is `dose effect`, `weak evidence`, `no dose effect`, `falling response`, `full response
        at the lowest dose` or `no curve fits`.
        """
        return self._verdict.status

    @property
    def verdict(self) -> str:
        """What the study shows, and how its benchmark dose is to be read."""
        return self._verdict.explanation

    @property
    def log_bayes_factor(self) -> float:
        """The log of the Bayes factor for a dose effect, against none."""
        return self.average.log_bayes_factor

    def describe(self) -> list[str]:
        """Describe the data, the family and the priors.

        Returns
        -------
        list of str
            One sentence for each.
        """
        fetuses = self.model.design.fetus_arguments
        return [
            *([f"Rows summed by litter, as in: {fetuses['formula']}"] if fetuses else []),
            *self.model.describe(),
            describe_litter_family(self.model.options),
            *describe_curve_priors(self.average),
        ]

    def expected_counts(self) -> pd.DataFrame:
        """Compare each dose group's count with the averaged curve's.

        Returns
        -------
        DataFrame
            The `trials`, and the `observed` and `expected` events; or, for a measurement, the
            means.
        """
        return tabulate_expected_counts(self.average)

    def prior_sensitivity(
        self,
        bmr: Levels | None = None,
        risk: str | None = None,
        *,
        at: TableLike | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Recompute the benchmark dose with each default prior moved in turn.

        Parameters
        ----------
        bmr, risk, at, level : optional
            As in `benchmark_dose`.

        Returns
        -------
        DataFrame
            The doses under each change, and the BMDL's ratio to the one as fitted.
        """
        query = DoseQuery(None, at, level, None)
        return tabulate_prior_sensitivity(
            self.average, lambda source: tabulate_benchmark_doses(source, bmr, risk, query)
        )

    def mle_table(
        self, bmr: float | None = None, risk: str | None = None, *, level: float = 0.95
    ) -> pd.DataFrame:
        """Fit the curves by maximum likelihood, and apply EPA's flags and selection rule.

        The flexible curve is left out. This claims no conformity with any agency's procedure.

        Parameters
        ----------
        bmr, risk, level : optional
            As in `benchmark_dose`.

        Returns
        -------
        DataFrame
            Each curve's profile limits, fit and `flags`, and whether it is `adequate` and
            `selected`.
        """
        if self.model.design.response.is_measurement:
            raise FormulaError(
                "EPA's rules here are for a risk. Fit each curve with Model(curve=).mle()."
            )
        if len(build_targets(*resolve_benchmark(self.average.specification, bmr, risk))) > 1:
            raise DataError(f"bmr is one number here; got {bmr}.")
        classical = {name: own for name, own in self._specifications.items() if name != "flexible"}
        if not classical:
            raise FormulaError("EPA's rules do not cover the flexible curve. Add other curves.")
        return tabulate_curve_mles(classical, bmr, risk or "extra", check_level(level, 0.5))

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        bmr: Levels | None = None,
        risk: str | None = None,
        at: TableLike | None = None,
        level: float = 0.95,
        units: str | None = None,
    ) -> "Axes | list[Axes]":
        """Draw the data and the averaged curve from dose 0, with the BMD and the BMDL.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw. By default, on a new figure.
        bmr, risk, at, level : optional
            As in `benchmark_dose`.
        units : str, optional
            Of the dose.

        Returns
        -------
        Axes or list of Axes
            One for each setting and BMR.
        """
        from bayes_links.plots.benchmark import plot_benchmark_doses

        return plot_benchmark_doses(
            self.average, self.benchmark_dose(bmr, risk, at=at, level=level), units, ax
        )

    def report(self, path: Destination, **doses: Any) -> None:
        """Write a self-contained HTML page on the benchmark dose.

        Parameters
        ----------
        path : str or Path
            The file.
        **doses : dict
            `bmr`, `risk`, `at` and `level` as in `benchmark_dose`, the dose's `units`, and the name
            of the data's `source`.
        """
        for name in doses:
            check_choice("option", name, vars(BenchmarkOptions()))
        write_benchmark_report({"": self}, BenchmarkOptions(**doses), path)

    def save(self, path: Destination) -> None:
        """Write the comparison as one netCDF file, which `load` reads.

        Parameters
        ----------
        path : str or Path
            The file.
        """
        write_curve_average(self.average, self.seed, path)

    @cached_property
    def _ranking(self) -> Ranking:  # type: ignore[override]
        return rank_scores({name: fit.loo() for name, fit in self.fits.items()}, {}, None)

    @cached_property
    def _verdict(self) -> Verdict:
        return judge_study(self.average, has_misfit=bool(self.misfit))

    @property
    def _specifications(self) -> dict[str, RegressionSpecification]:
        return {
            name: Model._wrap(own.specification).specification
            for name, own in self._estimators.items()
        }

    @property
    def _default_bmr(self) -> float:
        return select_default_bmr(self.average.specification)

    @property
    def _ranked_weights(self) -> pd.Series:
        return pd.Series(self.average.weights)

    @property
    def _weights_label(self) -> str:
        return f"{self.weights} over {len(self.average.samples)} curves"

    @property
    def _estimators(self) -> dict[str, PosteriorEstimator]:
        return {name: sample.estimator for name, sample in self.average.samples.items()}

    def _annotate_doses(self, table: pd.DataFrame) -> pd.DataFrame:
        if self.status == "falling response":
            table = table.assign(estimate=np.nan, se=np.nan, upper=np.inf, note="")
        return add_note(table, self._verdict.note)

    def _build_blocks(self) -> list[Block]:
        doses = self.benchmark_dose()
        return [
            self.heading,
            self.verdict,
            select_limits(doses).join(doses[["risk", "note"]]),
            self.table.round(
                dict.fromkeys(["weight", "log_evidence", "elpd", "elpd_diff", "dse"], 3)
            ),
            *self.describe(),
        ]
