"""The table of rules: the facts of a primitive's result from the facts of its inputs."""

from collections.abc import Callable

from jaxconvex.analysis import curves, layout
from jaxconvex.analysis.facts import Facts
from jaxconvex.analysis.rules import arithmetic, arrays, logarithms, matrices, powers
from jaxconvex.analysis.rules.reader import FactReader
from jaxconvex.core.jaxprs import Term

__all__ = ["RULES", "FactReader"]

RULES: dict[str, Callable[[FactReader, Term], Facts | list[Facts]]] = {
    **dict.fromkeys(layout.MOVES, arrays.rearrange),
    **dict.fromkeys(curves.CURVES, powers.curve),
    "add": arithmetic.add,
    "add_any": arithmetic.add,
    "clamp": arithmetic.clamp,
    "conv_general_dilated": arrays.linear_map,
    "convert_element_type": arrays.convert,
    "cumsum": arrays.linear_map,
    "div": arithmetic.divide,
    "dot_general": arithmetic.dot,
    "hypot": powers.hypot,
    "integer_pow": powers.power,
    "log": logarithms.logarithm,
    "log1p": logarithms.log1p,
    "log2": logarithms.logarithm,
    "max": arithmetic.larger,
    "min": arithmetic.smaller,
    "mul": arithmetic.multiply,
    "neg": arithmetic.negate,
    "pow": powers.power,
    "reduce_max": arithmetic.reduce_max,
    "reduce_min": arithmetic.reduce_min,
    "reduce_sum": arithmetic.reduce_sum,
    "rsqrt": powers.power,
    "scatter-add": arrays.linear_map,
    "sign": arithmetic.sign,
    "smooth_max": arithmetic.smooth_max,
    "sqrt": powers.power,
    "square": powers.power,
    "stop_gradient": arrays.stop_gradient,
    "sub": arithmetic.subtract,
    "svd": matrices.singular_values,
}
"""For primitives with a real floating result. Each takes a term whose value is yet to be found."""
