"""Which link do Bliss's beetles support, and what are the ED50 and ED90? This is `make demo`."""

import pandas as pd

import bayes_links as bl

beetles = bl.datasets.load("beetles")
ranking = bl.compare_links("dead | trials(n) ~ logdose", beetles, seed=1)
print(ranking)

print("\nED50 and ED90 (log10 dose), with 95% intervals")
columns = ["p", "estimate", "lower", "upper"]
averaged = ranking.effective_dose([0.5, 0.9])
by_link = ranking.effective_dose([0.5, 0.9], by_model=True)
doses = pd.concat([averaged.set_axis(["AVERAGED"] * 2), by_link])[columns]
wide = [part[columns[1:]] for _, part in doses.groupby("p")]
print(pd.concat(wide, axis=1, keys=["ED50", "ED90"]).round(4).to_string())
print(f"Averaged with {averaged['weights'][0]}.")

print("\nPyMC's flat-prior MAP against the MLE")
print(f"{'link':25}{'MLE status':12}{'loglik':>10}{'MAP - MLE':>11}{'worst, in SE':>14}  verdict")
checks = []
for name, fit in ranking.fits.items():
    checks.append(check := fit.model.cross_check())
    print(
        f"{name:25}{check.mle.status:12}{check.mle.loglik:10.4f}{check.loglik_difference:11.1e}"
        f"{check.worst:14.1e}  {'agree' if check.ok else 'DISAGREE'}",
        flush=True,
    )
if len(checks) < 15 or not all(check.ok for check in checks):
    raise SystemExit("A link failed, or its two fits disagree.")
