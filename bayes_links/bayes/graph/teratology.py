"""A teratology study in the current PyMC model."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bayes_links.arrays.aliases import Array
from bayes_links.design.teratology import STATISTICS, TeratologyDesign
from bayes_links.likelihood.partition import label_units
from bayes_links.likelihood.teratology.curves import (
    COUNT_ENDPOINTS,
    ParameterValues,
    correlate_effects,
)
from bayes_links.likelihood.teratology.litters import (
    LitterSettings,
    centre_sizes,
    compute_litter_loglik,
    draw_litters,
)
from bayes_links.likelihood.teratology.response import TeratologyResponse


def observe_litters(
    response: TeratologyResponse, design: TeratologyDesign, *, integrate: bool
) -> None:
    """`design` may hold other litters than the response's own."""
    graph, top_dose = pm.modelcontext(None), response.litters.top_dose
    names, litters = response.layout.names, LitterSettings.from_design(design, top_dose)
    graph.add_coord("litter", label_units(design.labels))
    if not integrate:
        return _observe_hierarchy({name: graph[name][None] for name in names}, design, litters)

    def unpack_parameters(packed: Array) -> dict[str, Array]:
        return {name: packed.reshape((-1, len(names)))[0, j, None] for j, name in enumerate(names)}

    def compute_logp(value: Array, packed: Array, _: Array) -> Array:
        own = replace(litters, centred_size=centre_sizes(design, design.implants - value[..., 0]))
        return compute_litter_loglik(
            unpack_parameters(packed), own, [value[..., j] for j in range(len(STATISTICS))]
        )

    def draw(
        packed: np.ndarray, _: np.ndarray, rng: np.random.Generator, size: tuple[int, ...] | None
    ) -> np.ndarray:
        values = {
            name: np.broadcast_to(x, (*(size or (1,))[:-1], 1))
            for name, x in unpack_parameters(packed).items()
        }
        return draw_litters(values, design, top_dose, rng)

    graph.add_coord("statistic", STATISTICS)
    pm.CustomDist(
        response.observed_name,
        pt.stack([graph[name] for name in names]),
        np.zeros(design.statistics.shape),
        logp=compute_logp,
        random=draw,
        signature="(p),(s)->(s)",
        observed=design.statistics,
        dims=("litter", "statistic"),
    )


def _observe_hierarchy(
    values: ParameterValues, design: TeratologyDesign, litters: LitterSettings
) -> None:
    endpoints = [*COUNT_ENDPOINTS, *["weight"] * design.has_weights]
    effects = correlate_effects(
        values, [pm.Normal(f"standardised(litter_{name})", dims="litter") for name in endpoints]
    )
    dead, malformed, examined = design.statistics[:, :3].T.astype(int)
    counts = {"dead": (dead, design.implants.astype(int)), "malformed": (malformed, examined)}
    for (name, (events, trials)), endpoint, eta, z in zip(
        counts.items(), endpoints, litters.compute_log_odds(values), effects, strict=False
    ):
        pm.Binomial(
            name, trials, logit_p=eta + values[f"{endpoint}_sd"] * z, observed=events, dims="litter"
        )
    if design.has_weights:
        fetuses, (mean, between, within) = design.fetuses, litters.compute_weight_moments(values)
        excess = (
            fetuses.malformed
            - pd.Series(fetuses.malformed).groupby(fetuses.litter).transform("mean").to_numpy()
        )
        mean = (mean + between * effects[2])[fetuses.litter] + values["weight_mean"] * values[
            "weight_if_malformed"
        ] * excess
        pm.modelcontext(None).add_coord("fetus", range(len(excess)))
        pm.Normal("weight", mean, within[fetuses.litter], observed=fetuses.weight, dims="fetus")
