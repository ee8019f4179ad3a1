"""PyMC distributions as a name and numbers, from which they are made again without running code."""

import ast
from inspect import signature
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.distributions import continuous
from pymc.distributions.mixture import MixtureRV
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RNGConsumerOp

from bayes_links.errors import DataError, FormulaError, check_choice

type PriorDescription = dict[str, Any]
"""As JSON holds it: the `distribution`, its `arguments`, and any `parts`."""

UNCOMPILED = pytensor.compile.Mode(linker="py", optimizer=None)
DISTRIBUTIONS = {name: getattr(continuous, name) for name in continuous.__all__}
_NAMES = {kind.rv_type: name for name, kind in DISTRIBUTIONS.items() if getattr(kind, "rv_type", 0)}
_LABELS = {"Truncated": ["lower", "upper"], "Mixture": ["w"], "LogitNormal": ["mu", "sigma"]}


def describe_prior(name: str, prior: TensorVariable) -> PriorDescription:
    """The `arguments` are those of the distribution's operator, not of its `dist()`."""
    node, op = prior.owner, prior.owner.op
    refusal = DataError(
        f"The prior of {name} cannot be stored without code. Use one of PyMC's continuous "
        "distributions with numbers for arguments, truncated or mixed if you wish."
    )

    def read_numbers(variables: list[Any]) -> list[Any]:
        if any(v.owner and isinstance(v.owner.op, RNGConsumerOp) for v in ancestors(variables)):
            raise refusal
        return [{"values": v.eval(mode=UNCOMPILED).tolist(), "type": v.dtype} for v in variables]

    if isinstance(op, TruncatedRV):
        kind, arguments = "Truncated", node.inputs[-2:]
        parts = [op.base_rv_op.make_node(*node.inputs[:-2]).default_output()]
    elif isinstance(op, MixtureRV):
        kind, arguments, parts = "Mixture", node.inputs[1:2], node.inputs[2:]
    elif type(op).__name__ == "LogitNormal":  # A CustomDist: a new class for each instance.
        kind, arguments, parts = "LogitNormal", node.inputs[1:3], []
    elif type(op) in _NAMES:
        kind, arguments, parts = _NAMES[type(op)], op.dist_params(node), []
    else:
        raise refusal
    inner = [describe_prior(name, part) for part in parts]
    return {"distribution": kind, "arguments": read_numbers(list(arguments)), "parts": inner}


def rebuild_prior(described: PriorDescription) -> TensorVariable:
    arguments = [np.array(own["values"], own["type"]) for own in described["arguments"]]
    kind, parts = described["distribution"], [rebuild_prior(part) for part in described["parts"]]
    if kind == "Truncated":
        return pm.Truncated.dist(parts[0], *(None if np.isinf(x) else x for x in arguments))
    if kind == "Mixture":
        return pm.Mixture.dist(arguments[0], parts if len(parts) > 1 else parts[0])
    if kind == "LogitNormal":
        return pm.LogitNormal.dist(*arguments)
    return DISTRIBUTIONS[kind].rv_op(*arguments)


def format_prior(described: PriorDescription) -> str:
    kind = described["distribution"]
    labels = _LABELS.get(kind) or list(signature(DISTRIBUTIONS[kind].logp).parameters)[1:]
    values = [np.ravel(own["values"]) for own in described["arguments"]]
    numbers = [
        f"{k}={' '.join(f'{x:.4g}' for x in v)}" for k, v in zip(labels, values, strict=False)
    ]
    return f"{kind}({', '.join([*map(format_prior, described['parts']), *numbers])})"


def parse_prior(text: str) -> TensorVariable:
    """From text such as `Normal(0, 5)` or `Gamma(alpha=2, beta=1)`."""
    try:
        call: Any = ast.parse(text.strip(), mode="eval").body
        name, arguments = call.func.id, [float(ast.literal_eval(value)) for value in call.args]
        options = {keyword.arg: float(ast.literal_eval(keyword.value)) for keyword in call.keywords}
    except SyntaxError, AttributeError, ValueError, TypeError:
        raise FormulaError(f"Cannot read the prior {text!r}. Write it as Normal(0, 5).") from None
    check_choice("distribution", name, DISTRIBUTIONS)
    try:
        return DISTRIBUTIONS[name].dist(*arguments, **options)
    except (TypeError, ValueError) as error:
        raise FormulaError(f"Cannot use the prior {text!r}: {error}.") from None
