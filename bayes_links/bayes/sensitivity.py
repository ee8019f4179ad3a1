"""Power-scaling sensitivity of the parameters to the prior and to the likelihood."""

import warnings

import numpy as np
import pandas as pd
from arviz_stats import psense_summary
from xarray import DataTree


def compute_sensitivity(idata: DataTree, names: list[str]) -> pd.DataFrame:
    """ArviZ's summary. It sees the variables under positional names, because it adds dimensions
    such as `component` that would overwrite a parameter of the same name."""
    groups = {}
    for group in ("posterior", "log_prior", "log_likelihood"):
        dataset = idata[group].to_dataset()
        dataset = dataset[names] if group == "posterior" else dataset
        variables = {f"variable_{j}": values for j, values in enumerate(dataset.data_vars.values())}
        groups[group] = dataset.drop_vars(list(dataset.data_vars)).assign(variables)
    log_prior = sum(values.to_numpy() for values in groups["log_prior"].data_vars.values())
    with warnings.catch_warnings():
        if np.ptp(log_prior) < 1e-9:  # A flat prior has sensitivity 0, and no tail to smooth.
            warnings.filterwarnings("ignore", module="arviz_stats.base")
        table = psense_summary(DataTree.from_dict(groups), round_to=6)
    return table.rename(index=dict(zip(groups["posterior"].data_vars, names, strict=True)))
