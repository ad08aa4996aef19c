"""Functions that JAX inlines, recognised by the structure of their equations."""

from jaxconvex.analysis.patterns.exponentials import (
    CrossEntropy,
    cross_entropy,
    log_add_exp,
    log_sum_exp,
    softmax,
)
from jaxconvex.analysis.patterns.powers import (
    Factor,
    multiples,
    multiplies_entrywise,
    power,
    rescaled_norm,
    sum_of_powers,
    weighted_square,
)
from jaxconvex.analysis.patterns.splines import Spline, comparison, selected_spline

__all__ = [
    "CrossEntropy",
    "Factor",
    "Spline",
    "comparison",
    "cross_entropy",
    "log_add_exp",
    "log_sum_exp",
    "multiples",
    "multiplies_entrywise",
    "power",
    "rescaled_norm",
    "selected_spline",
    "softmax",
    "sum_of_powers",
    "weighted_square",
]
