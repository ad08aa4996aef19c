"""Functions that JAX inlines, recognised by the structure of their equations."""

from jaxconvex.analysis.patterns.exponentials import (
    CrossEntropy,
    cross_entropy,
    log_add_exp,
    log_sum_exp,
    sigmoid,
    softmax,
)
from jaxconvex.analysis.patterns.powers import (
    Factor,
    power,
    rescaled_norm,
    sum_of_powers,
    weighted_square,
)
from jaxconvex.analysis.patterns.products import guarded_x_log_x, matrix_form, x_log_x
from jaxconvex.analysis.patterns.splines import Spline, capped_splines, comparison, selected_spline

__all__ = [
    "CrossEntropy",
    "Factor",
    "Spline",
    "capped_splines",
    "comparison",
    "cross_entropy",
    "guarded_x_log_x",
    "log_add_exp",
    "log_sum_exp",
    "matrix_form",
    "power",
    "rescaled_norm",
    "selected_spline",
    "sigmoid",
    "softmax",
    "sum_of_powers",
    "weighted_square",
    "x_log_x",
]
