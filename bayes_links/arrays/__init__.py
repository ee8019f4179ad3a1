"""The array namespace `xp`, against which every formula is written once.

`numpy_ops` and `tensor_ops` supply the same names. A formula that branches with `xp.where` must
feed the unused branch harmless inputs, or its gradient in PyTensor is NaN.
"""

import numpy as np

from bayes_links.arrays import numpy_ops
from bayes_links.arrays.aliases import Array as Array
from bayes_links.arrays.aliases import Namespace as Namespace


def namespace(*values: Array) -> Namespace:
    """The PyTensor operations if any value is a tensor, and otherwise the NumPy ones."""
    for value in values:
        if hasattr(value, "owner") and hasattr(value, "dimshuffle"):
            from bayes_links.arrays import tensor_ops

            return tensor_ops
    return numpy_ops


def ignore_float_errors() -> np.errstate:
    """Silence NumPy where infinities are meant: a log of zero, or an unused branch."""
    return np.errstate(all="ignore")
