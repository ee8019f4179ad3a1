"""The types of what a formula takes, which NumPy and PyTensor share no base class for."""

from typing import Any

type Array = Any
"""A NumPy array, a PyTensor tensor or a number."""
type Namespace = Any
