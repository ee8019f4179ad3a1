"""Every public call and command on awkward small tables and at three larger sizes, with no peer."""

import subprocess
import sys
import tempfile
from collections.abc import Container, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from timing import measure_statement, time_in_new_process

import bayes_links as bl

SIZES = 1_000, 10_000, 100_000
MAX_SECONDS = 10.0
"""A call that takes longer on 10,000 rows is not run on 100,000."""
SMALL_STUDIES = {
    "regular": {"rows": 100},
    "flat": {"rows": 150, "slope": 0.15},
    "rare": {"rows": 190, "shift": -3.0},
    "steep": {"rows": 120, "slope": 4.0},
    "alike litters": {"rows": 130, "sd": 0.0},
    "unlike litters": {"rows": 170, "sd": 2.5},
}
HEADER = (
    "| Call | Under 200 rows: median (s) | Worst | Its table | 1,000 rows | 10,000 | 100,000 "
    "| Peak at 100,000 (MB) |\n|" + "---|" * 8
)
MALE = 'at={"sex": "m"}'
CALLS = f"""
t = bl.read_table(csv)
bl.read_table(xlsx)
bl.write_table(t, xlsx)
m = bl.Model("y ~ log(dose) + sex", d)
e = m.mle()
e.summary()
e.predict()
e.effective_dose([0.1, 0.5])
e.benchmark_dose()
e.relative_potency("sex")
e.anova(), e.compare_groups("sex"), e.link_test(), e.lack_of_fit(), e.residuals()
e.influence(bmr=0.1, {MALE})
m.mle(firth=True)
e.test("sex"), e.test_nested(e.with_formula("sex")), e.odds_ratios(), e.confint()
e.report(html)
bl.Model("k | trials(5) ~ log(dose)", d, family="quasi_binomial").mle()
bl.Model("k | trials(5) ~ log(dose)", d, family="beta_binomial").mle()
m.with_options(background=True).mle().benchmark_dose()
m.plot_ladder()
m.to_pymc(), m.map()
m.trend_test(), m.kay_little(), m.morgan_cubic()
m.cross_check()
p = m.fit(seed=1)
p.loo()
p.predict()
p.effective_dose([0.1, 0.5]), p.benchmark_dose()
p.influence()
p.fit_check(), p.simulate(100)
p.plot(), p.plot_influence()
p.idata, few and (p.prior_sensitivity(), p.plot_check())
p.save(nc)
bl.load(nc)
b = m.with_formula("boxcox(dose) + sex").mle()
b.davies_test(), repr(b.cost())
b.test_power(), b.plot_profile("lambda_dose"), b.cost().plot()
s = bl.PlannedStudy("y ~ boxcox(dose) + sex", d, b.params)
s.cost().mean, s.simulate(100), s.power("sex", replicates=100, seed=1)
m.with_link("stukel").mle()
m.with_link("stukel").fit(seed=1)
c = bl.compare_links("y ~ log(level)", d, seed=1)
c.benchmark_dose(), c.plot(), c.plot_curves()
g = bl.Model("y ~ log(level) + (1 | litter)", d)
h = g.mle()
h.benchmark_dose(), h.variance_test(), h.vpc({{"level": 4}}), h.litter_effects()
h.icc(), h.influence(), h.plot_litters()
q = g.fit(seed=1)
q.loo(), q.benchmark_dose(), q.litter_effects()
bl.Model("y ~ log(level) + (1 | assay/litter)", d).fit(seed=1).loo()
o = bl.Model("grade ~ log(dose) + sex", d, family="ordinal")
o.mle().test_proportional_odds(), o.mle().predict()
o.mle().odds(0, 2), o.mle().benchmark_dose(), o.mle().plot()
o.fit(seed=1)
o.with_options(family="multinomial").mle().crossing(0, 2)
i = bl.IntervalModel("interval(lo, hi) ~ log(dose)", d)
i.mle().predict(), i.cross_validate()
i.baseline("CCRM").predict(), i.mle().plot()
i.fit(seed=1)
bl.BivariateModel(("lo ~ log(dose)", "hi ~ sex"), d, family="lognormal").mle().summary()
bl.IntervalModel("interval(lo, hi) ~ log(dose)", d, family="gamma").mle()
bl.to_intervals(d, "litter")
v = bl.compare_curves("y ~ level", d.drop(columns="litter"))
v.benchmark_dose(), v.verdict, v.prior_sensitivity(), v.plot()
v.mle_table()
v.report(html), v.save(nc), bl.load(nc)
bl.compare_curves("y ~ dose + sex", d, ["weibull", "hill"]).benchmark_dose()
bl.Model("y ~ dose + sex", d, curve="weibull").mle().benchmark_dose()
n = bl.Model("weight ~ level + (1 | litter)", d, family="normal")
n.mle().benchmark_dose(), n.mle().icc()
n.fit(seed=1).loo()
bl.Model("weight ~ level + (1 | litter) + (1 | day)", d, family="normal").mle()
bl.compare_curves("weight ~ level", d.drop(columns="litter"), family="normal").benchmark_dose()
bl.Model("k ~ log(level) + (1 | litter)", d, family="poisson").mle().summary()
bl.Model("y ~ log(dose) + (1 + log(dose) | litter)", d, same_litter=True).mle()
g.fit_linearised()
bl.TeratologyModel(d, dose="level", dead="dead", malformed="malformed").fit(seed=1).benchmark_dose()
bl.fit_many("y ~ level", d[:5000].drop(columns="litter"), "assay", engine="curves")
bl.fit_many("y ~ log(dose)", d, "assay")
run_command("fit", csv, "y ~ log(dose) + sex", "--mle", "--json")
run_command("fit", csv, "y ~ log(dose) + sex", "--report", html)
run_command("compare", csv, "y ~ log(level)")
run_command("bmd", csv, "y ~ level", "--report", html)
""".strip().splitlines()


def simulate_study(
    rows: int, slope: float = 1.0, shift: float = 0.0, sd: float = 0.8
) -> pd.DataFrame:
    rng, litter = np.random.default_rng(rows), np.arange(rows) // 10
    level = 2.0 ** (litter % 5)
    dose, male = level * rng.lognormal(0, 0.3, rows), rng.random(rows) < 0.5
    latent = shift + slope * np.log(dose / 5) + 0.4 * male + rng.normal(0, sd, rows)[litter]
    latent += rng.logistic(size=rows)
    low = rng.lognormal(np.log(dose) / 4, 0.2)
    columns = {
        "dose": dose,
        "level": level,
        "litter": litter,
        "assay": litter // 5,
        "day": np.arange(rows) % 7,
        "sex": np.where(male, "m", "f"),
    }
    responses = {"y": 1 * (latent > 0), "grade": np.digitize(latent, [-1, 1])}
    responses["k"] = np.random.default_rng(0).binomial(5, 1 / (1 + np.exp(-latent)))
    responses["weight"] = (
        5 - slope * level / 20 + rng.normal(0, sd / 4, rows)[litter] + rng.normal(0, 0.3, rows)
    )
    responses["dead"] = 1 * (rng.random(rows) < 0.05 + level / 100)
    responses["malformed"] = responses["y"] * (1 - responses["dead"])
    return pd.DataFrame(
        columns | responses | {"lo": low, "hi": low * (1 + rng.lognormal(0, 0.3, rows))}
    )


def run_command(*arguments: str) -> None:
    command = Path(sys.executable).with_name("bayes-links")
    subprocess.run([command, *arguments], check=True, capture_output=True)


def measure_calls(
    data: pd.DataFrame, skipped: Container[str] = ()
) -> dict[str, tuple[float, float]]:
    """Each call's seconds and peak growth in memory. Both are NaN if it is refused or skipped."""
    results = dict.fromkeys(CALLS, (np.nan, np.nan))
    with tempfile.TemporaryDirectory() as directory:
        scope = {kind: f"{directory}/a.{kind}" for kind in ("csv", "xlsx", "nc", "html")}
        for kind in ("csv", "xlsx"):
            bl.write_table(data, scope[kind])
        scope |= {"bl": bl, "d": data, "run_command": run_command, "few": len(data) <= 5_000}
        for call in (call for call in CALLS if call not in skipped):
            try:
                results[call] = measure_statement(call, scope)
            except (bl.DataError, bl.ConvergenceError) as error:
                print(f"{call} on {len(data)} rows: {error}", flush=True)
    return results


def rows() -> Iterator[str]:
    measure_calls(simulate_study(100))  # Finishes the imports.
    small = {name: measure_calls(simulate_study(**own)) for name, own in SMALL_STUDIES.items()}
    large = [measure_calls(simulate_study(size)) for size in SIZES[:-1]]
    slow_calls = {call for call, (seconds, _) in large[-1].items() if seconds > MAX_SECONDS}
    large.append(measure_calls(simulate_study(SIZES[-1]), slow_calls))
    for call in CALLS:
        seconds = pd.Series({name: own[call][0] for name, own in small.items()})
        cells = [f"{seconds.median():.2g}", f"{seconds.max():.2g}", seconds.idxmax()]
        cells += [f"{own[call][0]:.3g}".replace("nan", "not run") for own in large]
        has_peak = not (call.startswith("run_command") or call in slow_calls)
        cells.append(f"{large[-1][call][1]:.0f}" * has_peak)
        yield f"| `{call.replace('|', '\\|')}` | {' | '.join(cells)} |"
    for work in ("mle()", "fit().loo()", "fit(sampler='nuts')"):
        model = "bl.Model('bought ~ income', bl.datasets.load('cars'))"
        code = f"import bayes_links as bl; {model}.{work}"
        with tempfile.TemporaryDirectory() as cache:
            setup = f"import os; os.environ['PYTENSOR_FLAGS'] = 'base_compiledir={cache}'"
            (cold, peak), (warm, _) = (time_in_new_process(setup, code) for _ in range(2))
        times = f"{cold:.2g} cold, {warm:.2g} warm"
        yield f"| A new process: imports and `{work}` | {times} | | | | | | {peak:.0f} |"
