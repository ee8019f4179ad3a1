"""A comparison as one netCDF file, with a group for each model that is laid out as a saved fit."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

import pandas as pd
import xarray as xr

from bayes_links.analysis.curve_average import CurveAverage
from bayes_links.analysis.ranking import Ranking
from bayes_links.bayes.evidence import CurveSample
from bayes_links.files.stored_fit import (
    GROUP,
    build_attributes,
    encode_fit,
    read_description,
    restore_fit,
    write_tree,
)
from bayes_links.files.writing import Destination
from bayes_links.links.base import Link

if TYPE_CHECKING:
    from bayes_links.bayes.estimator import PosteriorEstimator


def write_comparison(
    trees: Mapping[str, xr.DataTree], stored: dict[str, Any], path: Destination
) -> None:
    """`trees` holds each model's encoded fit."""
    tree = xr.DataTree(children={f"model{i}": own for i, own in enumerate(trees.values())})
    tree[GROUP] = xr.Dataset(attrs=build_attributes(stored | {"models": list(trees)}))
    write_tree(tree, path)


def encode_ranking(ranking: Ranking) -> dict[str, Any]:
    return vars(ranking) | {"table": ranking.table.to_dict("tight")}


def write_curve_average(average: CurveAverage, seed: int, path: Destination) -> None:
    samples = average.samples
    trees = {
        name: encode_fit(own.estimator, xr.DataTree(children={"sample_stats": xr.DataTree()}))
        for name, own in samples.items()
    }
    stored = {
        "log_evidences": [sample.log_evidence for sample in samples.values()],
        "null_log_evidence": average.null_log_evidence,
        "failures": average.failures,
        "seed": seed,
    }
    write_comparison(trees, stored, path)


def restore_members(
    tree: xr.DataTree, stored: dict[str, Any], link: Link | None
) -> dict[str, "PosteriorEstimator"]:
    """`link` stands in for a link of its own name."""
    members = {}
    for i, name in enumerate(stored["models"]):
        own = tree.children[f"model{i}"]
        stored_link = read_description(own)["model"]["options"].get("link", {}).get("name")
        members[name] = cast(
            "PosteriorEstimator",
            restore_fit(own, link if link and link.name == stored_link else None),
        )
    return members


def restore_ranking(stored: dict[str, Any]) -> Ranking:
    return Ranking(
        **stored["ranking"] | {"table": pd.DataFrame.from_dict(stored["ranking"]["table"], "tight")}
    )


def restore_curve_average(
    members: Mapping[str, "PosteriorEstimator"], stored: dict[str, Any]
) -> CurveAverage:
    samples = dict(
        zip(
            members,
            map(CurveSample, members.values(), stored["log_evidences"], strict=True),
            strict=True,
        )
    )
    return CurveAverage(samples, stored["null_log_evidence"], stored["failures"])
