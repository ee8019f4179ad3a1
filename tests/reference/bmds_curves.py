"""Writes bmds_curves.json. Run from the project's root, in an environment that has EPA's pybmds."""

import json

import pybmds
from pybmds.models import dichotomous

STUDIES = {
    "sigmoid": {"dose": [0, 10, 30, 100, 200], "n": [50] * 5, "y": [3, 6, 11, 28, 43]},
    "concave": {"dose": [0, 5, 20, 60, 180], "n": [60] * 5, "y": [4, 12, 20, 31, 44]},
}
UNRESTRICTED = ("quantal_linear", "logistic", "probit")
RESTRICTED = ("multistage", "weibull", "gamma", "log_logistic", "log_probit", "hill")
fits = []
for study, data in STUDIES.items():
    dataset = pybmds.DichotomousDataset(doses=data["dose"], ns=data["n"], incidences=data["y"])
    cases = [(curve, True) for curve in RESTRICTED]
    cases += [(curve, False) for curve in (*UNRESTRICTED, *RESTRICTED[1:])]
    for curve, restricted in cases:
        name = "DichotomousHill" if curve == "hill" else curve.title().replace("_", "")
        kind = "frequentist_restricted" if restricted else "frequentist_unrestricted"
        settings = {"priors": pybmds.PriorClass[kind]} | (
            {"degree": 2} if curve == "multistage" else {}
        )
        result = getattr(dichotomous, name)(dataset, settings=settings).execute()
        values = {"loglik": result.fit.loglikelihood, "bmd": result.bmd, "bmdl": result.bmdl}
        values |= {"aic": result.fit.aic, "p_value": result.gof.p_value}
        fits.append({"study": study, "curve": curve, "restricted": restricted, **values})
source = f"pybmds {pybmds.__version__}, maximum likelihood, 10% extra risk; made-up data"
with open("tests/reference/bmds_curves.json", "w") as file:
    json.dump({"source": source, "studies": STUDIES, "fits": fits}, file, indent=1)
