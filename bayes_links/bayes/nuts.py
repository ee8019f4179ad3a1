"""NUTS through nutpie: on the compiled PyMC model or, if that is small, on the NumPy density."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import nutpie
from nutpie.compiled_pyfunc import from_pyfunc

from bayes_links.bayes.draws import Draws, SamplingOptions
from bayes_links.bayes.log_posterior import compute_log_posterior
from bayes_links.errors import ConvergenceError
from bayes_links.likelihood.effects.sampled import decode_outer_effects
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.numerics.blocks import split_into_slices
from bayes_links.numerics.mixture import Mixture
from bayes_links.priors.joint import Priors
from bayes_links.progress import is_interactive

MAX_UNCOMPILED_COST = 1_000
"""Link evaluations in one gradient by differences. Above it, compiling takes less time."""
MAX_UNCOMPILED_DRAWS = 3_000
"""Of one chain, before thinning. For a longer run, too, compiling takes less time."""


@dataclass(frozen=True)
class _SamplerTarget:
    model: Any
    """As `nutpie.sample` takes it."""
    decode: Callable[[dict[str, np.ndarray]], np.ndarray]
    """From the trace's variables to unconstrained coordinates."""
    options: dict[str, int]


def can_sample_effects(likelihood: Likelihood) -> bool:
    """A gradient through a quadrature costs many times as much, but only it smooths a boundary."""
    return bool(likelihood.integrator) and not likelihood.geometry.bounded


def is_cheap_uncompiled(likelihood: Likelihood) -> bool:
    size = len(likelihood.layout.names)
    return not likelihood.layout.latent_count and likelihood.cost * size <= MAX_UNCOMPILED_COST


@lru_cache(maxsize=8)
def _compile_model(priors: Priors, integrate: bool) -> Any:
    import pytensor

    from bayes_links.bayes.graph.factory import EFFECTS_VARIABLE, build_pooled_model

    graph = build_pooled_model(priors, integrate=integrate)
    names = [variable.name for variable in graph.free_RVs if variable.name != EFFECTS_VARIABLE]
    # Fast math rounds differently once the code is cached, and a seed would then give other draws.
    with pytensor.config.change_flags(numba__fastmath=False):
        return nutpie.compile_pymc_model(graph, var_names=names)


def _build_compiled_target(
    priors: Priors, start: Mixture, counts: np.ndarray | None, integrate: bool
) -> _SamplerTarget:
    from bayes_links.bayes.graph.factory import COUNTS_VARIABLE

    compiled = _compile_model(priors, integrate)
    compiled = compiled if counts is None else compiled.with_data(**{COUNTS_VARIABLE: counts})

    def draw_start(seed: int) -> np.ndarray:
        # The PyMC model's unconstrained coordinates are the batch sampler's, in the same order.
        point = start.draw(1, rng := np.random.default_rng(seed))[0]
        # nutpie refuses a start where a gradient is 0, as that of a control's effect is at 0.
        return np.r_[point, rng.normal(0, 0.5, compiled.n_dim - len(point))]

    return _SamplerTarget(
        replace(compiled, initial_point_func=draw_start),
        priors.encode,
        {"tune": 1000 if integrate else 400},
    )


def _build_uncompiled_target(
    priors: Priors, start: Mixture, counts: np.ndarray | None
) -> _SamplerTarget:
    """In coordinates that `start` whitens, which keeps the trajectories short. Each gradient is one
    batch of central differences."""
    centre, factor = (x[start.weights.argmax()] for x in (start.locations, start.cholesky_factors))
    size, step = len(centre), 1e-4
    stencil = np.r_[np.zeros((1, size)), step * factor.T, -step * factor.T]

    def evaluate(x: np.ndarray) -> tuple[float, np.ndarray]:
        values = compute_log_posterior(priors, centre + factor @ x + stencil, counts)
        if not np.isfinite(values).all():
            return -np.inf, np.ones(size)
        return float(values[0]), (values[1 : size + 1] - values[size + 1 :]) / (2 * step)

    model = from_pyfunc(
        size,
        lambda: evaluate,
        lambda *seeds: lambda x: {"point": centre + factor @ x},
        [np.dtype(float)],
        [(size,)],
        ["point"],
        make_initial_point_fn=lambda seed: np.linalg.solve(
            factor, start.draw(1, np.random.default_rng(seed))[0] - centre
        ),
    )
    # Threads would only contend for the interpreter, and a user's prior is not thread-safe.
    return _SamplerTarget(model, lambda values: values["point"], {"tune": 300, "cores": 1})


def _sample_target(target: _SamplerTarget, **options: Any) -> Any:
    try:
        # A blocking call would swallow KeyboardInterrupt and return a partial trace.
        sampler = nutpie.sample(target.model, save_warmup=False, blocking=False, **options)
        try:
            return sampler.wait()
        except BaseException:
            sampler.cancel()
            raise
    except RuntimeError as error:
        raise ConvergenceError(
            "NUTS stopped, as it does if no start makes every row possible. Check that the priors "
            "allow the data, or try sampler='batch' or a link with unbounded support."
        ) from error


def run_nuts(
    priors: Priors,
    start: Mixture,
    options: SamplingOptions,
    target_accept: float,
    thin: int,
    counts: np.ndarray | None = None,
    *,
    integrate: bool = True,
) -> Draws:
    """With other `counts`, the same model is fitted to those. Unless `integrate`, litter effects
    are sampled too, and then dropped."""
    likelihood, narrow = (
        priors.likelihood,
        replace(start, cholesky_factors=start.cholesky_factors / 2),
    )
    is_short = options.draws * thin <= MAX_UNCOMPILED_DRAWS
    if integrate and is_short and is_cheap_uncompiled(likelihood):
        target = _build_uncompiled_target(priors, narrow, counts)
    else:
        target = _build_compiled_target(priors, narrow, counts, integrate)
    settings = {**target.options, **options.nuts, "target_accept": target_accept}
    trace = _sample_target(
        target,
        draws=options.draws * thin,
        chains=options.chains,
        seed=int(options.rng.integers(2**31)),
        progress_bar=likelihood.cost > 2_000 and is_interactive(),
        **settings | ({"cores": 1} if "cores" in target.options else {}),
    )
    kept, stats = slice(thin - 1, None, thin), trace["sample_stats"]
    points = target.decode(
        {name: x.to_numpy()[:, kept] for name, x in trace["posterior"].data_vars.items()}
    )
    statistics = {
        "lp": stats["logp"].to_numpy()[:, kept],
        "energy": stats["energy"].to_numpy()[:, kept],
        # A divergence between two kept draws counts too.
        "diverging": stats["diverging"].to_numpy().reshape(*points.shape[:2], thin).any(axis=-1),
    }
    flat = points.reshape(-1, points.shape[-1])
    is_centred = likelihood.layout.latent_count and likelihood.response.design.is_simple_hierarchy
    if likelihood.integrator and is_centred and not integrate:
        for part in split_into_slices(len(flat), 2**20 // likelihood.cost):
            internal = priors.evaluate(flat[part])[0]
            flat[part, -likelihood.layout.latent_count :] = decode_outer_effects(
                likelihood.integrator, internal
            )[0]
    return Draws.from_points("nuts", priors, flat.reshape(points.shape), statistics, options.rng)
