"""The quadrature rules among which a model with groups chooses."""

from bayes_links.numerics.quadrature import QuadratureRule

HERMITE_RULES = [QuadratureRule(order, tolerance=0.01, steps=9) for order in (7, 11, 17, 25, 41)]
"""A search for a mode that needs over 9 `steps` oscillates, or is on a plateau. It would delay
every other group of its batch."""
COARSE_HERMITE_RULE = QuadratureRule(7, tolerance=0.1, steps=3)
"""For a proposal, whose importance weights correct the error."""
SPLIT_RULES = [
    QuadratureRule(order, "split", tolerance=0.0, steps=6) for order in (4, 6, 9, 14, 24)
]
SHARED_RULES = [QuadratureRule(order, "shared") for order in (3, 4, 6, 9, 14, 21, 32)]
UNIFORM_RULES = [QuadratureRule(order, "uniform") for order in (21, 31, 45, 67)]
"""In each list, a rule has about 1.5 times the order of the one before."""
REFERENCE_SHARED_RULE = QuadratureRule(20, "shared")
"""The rule against which those of a posterior are judged, if its groups are small."""
EXACT_RULE = QuadratureRule(1, "exact")
FINEST_ORDERS = {1: 61, 2: 61, 3: 17, 4: 9, 5: 6}
"""Of the Gauss-Hermite rule against which others are judged, by the number of effects."""
