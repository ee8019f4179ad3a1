"""Writes bmds_continuous.json. Run from the project's root, in an environment that has pybmds."""

import json

import numpy as np
import pybmds
from pybmds.models import continuous, nested_dichotomous

rng = np.random.default_rng(16)
dose = np.repeat([0.0, 0.1, 0.25, 0.5, 1.0], 20)
weight = np.round(5 - 1.6 * dose**2 / (dose**2 + 0.4**2) - 0.4 * dose + rng.normal(0, 0.3, 100), 2)
dataset = pybmds.ContinuousIndividualDataset(doses=dose.tolist(), responses=weight.tolist())
MODELS = {"hill": "Hill", "power": "Power", "exponential": "ExponentialM5"}
RISKS = {"relative": "RelativeDeviation", "sd": "StandardDeviation", "hybrid": "HybridExtra"}
fits = []
for curve, name in MODELS.items():
    for risk, kind in RISKS.items():
        settings = {"bmr_type": pybmds.ContinuousRiskType[kind], "tail_prob": 0.01}
        settings["bmr"] = 1.0 if risk == "sd" else 0.05
        result = getattr(continuous, name)(dataset, settings=settings).execute()
        values = {"loglik": result.fit.loglikelihood, "bmd": result.bmd, "bmdl": result.bmdl}
        fits.append({"curve": curve, "risk": risk, "bmr": settings["bmr"], **values})

dose, n = np.repeat([0.0, 0.25, 0.5, 1.0], 20), rng.integers(6, 16, 80)
risk = 0.05 + 0.95 / (1 + np.exp(1.5 - 0.1 * n) / (dose**2 + 1e-12))
y = rng.binomial(n, rng.beta(5 * risk, 5 * (1 - risk)))
litters = {"dose": dose.tolist(), "n": n.tolist(), "y": y.tolist()}
nested = nested_dichotomous.NestedLogistic(
    pybmds.NestedDichotomousDataset(
        doses=litters["dose"],
        litter_ns=litters["n"],
        incidences=litters["y"],
        litter_covariates=litters["n"],
    ),
    settings={"bmr": 0.05},
).execute()
stored = {
    "source": f"pybmds {pybmds.__version__}, maximum likelihood; simulated data",
    "data": {"dose": dataset.individual_doses, "weight": weight.tolist()},
    "fits": fits,
    "litters": litters,
    "nested_logistic": {"loglik": nested.ll, "bmd": nested.bmd, "bmdl": nested.bmdl},
}
with open("tests/reference/bmds_continuous.json", "w") as file:
    json.dump(stored, file)
