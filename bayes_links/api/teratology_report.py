"""What the report on a whole teratology study says."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from bayes_links.analysis.curve_tables import LIMIT_NAMES
from bayes_links.api.benchmark_report import BenchmarkOptions, describe_limits, format_limits
from bayes_links.design.teratology import TeratologyDesign
from bayes_links.display import format_dose, format_warning
from bayes_links.files.writing import Destination
from bayes_links.report.sections import Section, describe_versions

if TYPE_CHECKING:
    from bayes_links.api.teratology_posterior import TeratologyPosterior

MAX_INFLUENTIAL_LITTERS = 5


@dataclass(frozen=True)
class TeratologyReport:
    fit: "TeratologyPosterior"
    bmr: float = 0.05
    tail: float = 0.01
    level: float = 0.95
    units: str | None = None
    source: str | None = None

    @property
    def query(self) -> dict[str, Any]:
        return {"bmr": self.bmr, "tail": self.tail, "level": self.level}

    @cached_property
    def doses(self) -> pd.DataFrame:
        table = cast(pd.DataFrame, self.fit.benchmark_dose(**self.query))
        return table.drop(columns=["se", "interval"]).rename(columns=LIMIT_NAMES).reset_index()

    @cached_property
    def verdict(self) -> str:
        table, units = self.doses.set_index("endpoint"), f" {self.units}" * bool(self.units)
        bmd, bmdl = (format_dose(table.at["any", name]) + units for name in ("BMD", "BMDL"))
        sentences = [*format_warning(self.fit.misfit)]
        if table.at["any", "BMD"] > self._design.doses[-1]:
            return " ".join(
                [
                    *sentences,
                    f"No benchmark response is reached within the doses tested. The BMDL of any "
                    f"adverse outcome, {bmdl}, is only a bound.",
                ]
            )
        sentences.append(
            f"For {100 * self.bmr:g}% extra risk of any adverse outcome, the BMD is {bmd} and the "
            f"BMDL {bmdl}."
        )
        name, share = (
            str(table["most_sensitive"].idxmax()),
            float(table["most_sensitive"].max()),
        )
        sentences.append(
            f"The most sensitive endpoint is {name.replace('_', ' ')}, with probability "
            f"{min(share, 0.99):.2f}{' or more' * (share > 0.99)}."
        )
        if self._design.has_weights and table.at["mean_weight", "BMDL"] < table.at["any", "BMDL"]:
            sentences.append(
                f"A fall of {100 * self.bmr:g}% in mean weight has a lower BMDL, "
                f"{format_dose(table.at['mean_weight', 'BMDL'])}{units}."
            )
        return " ".join(sentences)

    @cached_property
    def influential_litters(self) -> pd.DataFrame:
        """Those without which the BMDL of any adverse outcome moves most."""
        shifts = self.fit.influence(**self.query)["shift[BMDL]"].to_numpy()
        litters = self._design.covariates.assign(
            **self.fit._joint.label_outcomes(self._design.statistics)
        )
        bmdl = self.doses["BMDL"].iloc[-1] + shifts
        litters = (
            litters.astype({"implants": int})
            .assign(**{"BMDL without it": bmdl})
            .rename_axis("litter")
        )
        return litters.iloc[np.argsort(-np.abs(shifts))[:MAX_INFLUENTIAL_LITTERS]].reset_index()

    @property
    def _design(self) -> TeratologyDesign:
        return self.fit._joint.design

    def build_sections(self) -> list[Section]:
        options = BenchmarkOptions(level=self.level, units=self.units, source=self.source)
        doses = format_limits(self.doses).rename(columns={"bmr": "BMR"})
        doses["most_sensitive"] = [f"{p:.2f}" if p >= 0 else "" for p in doses["most_sensitive"]]
        definition = (
            "Any adverse outcome is an implant that is dead or malformed"
            + ", or of low weight" * self._design.has_weights
        )
        figures = {
            "Curves with 90% bands, litters (circles) and dose groups (diamonds)": partial(
                self.fit.plot, **self.query, units=self.units
            )
        }
        sections = [
            Section(
                "Result",
                [
                    self.verdict,
                    doses.set_index("endpoint").rename_axis(None),
                    f"{definition}. {describe_limits(options)}",
                ],
                dict(figures),
            ),
            Section("Correlations between a litter's effects", [self.fit.correlations().round(2)]),
        ]
        litters = self.influential_litters
        litters = litters.assign(**{"BMDL without it": litters["BMDL without it"].map(format_dose)})
        sections.append(
            Section(
                "Litters that decide the BMDL of any adverse outcome",
                [litters.set_index("litter")],
            )
        )
        checks = [
            f"{check.name}: p = {check.p_value:.2g}"
            for check in (self.fit.fit_check(by, replicates=500) for by in ("dose", "litter"))
        ]
        return [
            *sections,
            Section(
                "Data and fit", [*self.fit.model.describe(), self._design.sum_by_dose(), *checks]
            ),
        ]

    def write(self, path: Destination) -> None:
        from bayes_links.report.page import write_page

        method = (
            "Death, and then malformation and weight among the living, have monotone curves of "
            "free shape and correlated litter effects. Weight is adjusted for litter size within "
            "each dose. This is the procedure of no agency."
        )
        versions = describe_versions()
        parameters = self.fit._build_blocks()[1 + len(self.fit.model.describe()) :]
        write_page(
            self.fit.heading,
            [*self.build_sections(), Section("Model", [method, *parameters, versions])],
            path,
        )
