"""Writes bmds.json. Run from the project's root, in an environment that has EPA's pybmds."""

import json

import pybmds
from pybmds.models import dichotomous

DATA = {"dose": [0, 10, 30, 100, 200], "n": [50] * 5, "affected": [3, 6, 11, 28, 43]}
dataset = pybmds.DichotomousDataset(doses=DATA["dose"], ns=DATA["n"], incidences=DATA["affected"])
fits = []
for name in ("Logistic", "Probit", "LogLogistic", "LogProbit", "Weibull"):
    for risk, kind in (("extra", "ExtraRisk"), ("added", "AddedRisk")):
        settings = {
            "bmr": 0.1,
            "bmr_type": pybmds.DichotomousRiskType[kind],
            "priors": pybmds.PriorClass.frequentist_unrestricted,
        }
        result = getattr(dichotomous, name)(dataset, settings=settings).execute()
        values = {key: getattr(result, key) for key in ("bmd", "bmdl", "bmdu")}
        fits.append({"model": name, "risk": risk, **values})
source = f"pybmds {pybmds.__version__}, unrestricted maximum likelihood, BMR 0.1; made-up data"
with open("tests/reference/bmds.json", "w") as file:
    json.dump({"source": source, "data": DATA, "fits": fits}, file, indent=1)
