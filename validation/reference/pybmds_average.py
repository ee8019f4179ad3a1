"""Writes pybmds_average.json. Run from `validation`, in an environment that has EPA's pybmds."""

import json
import sys
from pathlib import Path

import pybmds

sys.path.insert(0, ".")
from true_curves import TEST_CURVES, generate_studies


def find_bmdl(table):
    dataset = pybmds.DichotomousDataset(doses=table["dose"], ns=table["n"], incidences=table["y"])
    session = pybmds.Session(dataset=dataset)
    session.add_default_bayesian_models()
    session.execute()
    return float(f"{session.model_average.results.bmdl:.4g}")


results = {"source": f"pybmds {pybmds.__version__}, default Bayesian average, 10% extra risk"}
for curve, design, _, tables in generate_studies(TEST_CURVES):
    results[f"{curve}; {design}"] = [find_bmdl(table) for table in tables]
    Path("reference/pybmds_average.json").write_text(json.dumps(results) + "\n")
