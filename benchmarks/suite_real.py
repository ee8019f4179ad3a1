"""The analyses of real studies, with default settings and no peer."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress

import pandas as pd
from timing import load_study, measure_statement

import bayes_links as bl

TIMEOUT = 30
"""In seconds, for one call."""
HEADER = (
    "| Call | Studies | Median (s) | Worst | Its study | Next worst | Its study | Peak (MB) |\n|"
    + "---|" * 8
)
LITTER_FORMULA = "y | trials(n) ~ dose + (1 | litter)"
SEVERITY_FORMULA = "severity | weights(count) ~ log(years)"
BIRTH_FORMULA = "low ~ mother_weight + age + race + smoke + hypertension"
STUDIES: list[tuple[str, str, dict[str, object]]] = [
    ("beetles", "dead | trials(n) ~ logdose", {}),
    ("moths", "dead | trials(n) ~ log(dose) + sex", {}),
    ("cars", "bought ~ boxcox(income)", {}),
    ("birthwt", BIRTH_FORMULA, {}),
    ("endometrial", "high_grade ~ height + neovasculation + pulsatility", {}),
    ("selenium", "dead | trials(total) ~ log(conc) * C(type)", {"background": True}),
    ("earthworms", "number | trials(total) ~ dose", {}),
    ("lamprey", "response | trials(total) ~ log(dose) + month", {}),
    ("lirat", "dead | trials(n) ~ hb", {"family": "beta_binomial"}),
    ("lirat", "dead | trials(n) ~ hb + (1 | litter)", {}),
    ("prats", "alive | trials(n) ~ treated + (1 | litter)", {}),
    ("pollen_litters", "affected | trials(n) ~ group + (1 | litter)", {}),
    ("cbpp", "cases | trials(n) ~ period + (1 | herd)", {}),
    ("respiratory", "good ~ month + active + (1 + month | subject)", {}),
    ("dehp_litters", "dead | trials(implants) ~ dose + (1 | litter)", {}),
    ("egde_litters", LITTER_FORMULA, {}),
    ("epa_example_litters", LITTER_FORMULA, {}),
    ("ethylene_death_litters", LITTER_FORMULA, {}),
    ("ethylene_malformation_litters", LITTER_FORMULA, {}),
    ("pneumo", SEVERITY_FORMULA, {"family": "ordinal", "levels": ["normal", "mild", "severe"]}),
    ("alligators", "food ~ length", {"family": "multinomial"}),
    ("housing", "satisfaction | weights(count) ~ influence + type", {"family": "multinomial"}),
    ("rat_pup_weights", "weight ~ litter_size + sex + (1 | litter)", {"family": "normal"}),
]
CALLS = """
m = bl.Model(formula, d, **options)
e = m.mle()
e.summary()
e.predict()
e.effective_dose([0.1, 0.5])
e.benchmark_dose()
e.anova(), e.lack_of_fit()
e.influence()
e.fit_check()
e.litter_effects(), e.icc(), e.variance_test()
e.plot()
e.report(html)
m.cross_check()
p = m.fit(seed=1)
p.loo()
p.predict()
p.benchmark_dose()
p.influence()
p.fit_check()
p.prior_sensitivity()
p.plot()
p.report(html)
p.save(nc), bl.load(nc)
c = bl.compare_links(formula, d, seed=1, **options)
c.benchmark_dose()
v = bl.compare_curves(formula, d, **options)
v.benchmark_dose(), v.verdict
v.report(html)
""".strip().splitlines()


def measure_study(name: str, formula: str, options: dict[str, object]) -> Iterator[tuple]:
    """The call, study, seconds and memory of each call that applies to this model."""
    if (data := load_study(name)) is None:
        return
    with tempfile.TemporaryDirectory() as directory:
        scope = {kind: f"{directory}/a.{kind}" for kind in ("nc", "html")}
        scope |= {"bl": bl, "d": data, "formula": formula, "options": options}
        for call in CALLS:
            # A call that is refused or times out leaves its name undefined for the calls after it.
            with suppress(bl.FormulaError, bl.DataError, NameError):
                yield call, name, *measure_statement(call, scope, TIMEOUT)


def rows() -> Iterator[str]:
    list(measure_study(*STUDIES[0]))  # Finishes the imports, and starts the worker.
    results = pd.DataFrame(
        [result for study in STUDIES for result in measure_study(*study)],
        columns=["call", "study", "seconds", "memory"],
    )
    for call in CALLS:
        timings = results[results["call"] == call]
        cells = [f"`{call}`", str(len(timings)), f"{timings['seconds'].median():.2g}"]
        for _, slow in timings.nlargest(2, "seconds").iterrows():
            cells += [f"{slow['seconds']:.2g}".replace("inf", f"over {TIMEOUT}"), slow["study"]]
        yield f"| {' | '.join(cells)} | {timings['memory'].max():.0f} |"
