"""The primitives that may touch a vector, or an axis of the weights, and how each of them may."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax.extend import core

Params = dict[str, Any]

EVERY = slice(None)
NONE = slice(0)


class Known(NamedTuple):
    """What is known of a primitive.

    Attributes:
        linear_in: It is linear in these inputs together, when the others are fixed.
        params: The parameters that are understood. Any other must be unset.
        along: From its parameters to the axes of its first input along which it moves or sums.
        is_product: Whether it is instead linear in any one input.
    """

    linear_in: slice = NONE
    params: tuple[str, ...] = ()
    along: Callable[[Params], Any] = lambda params: ()
    is_product: bool = False


def _padded_axes(params: Params) -> list[int]:
    return [axis for axis, padding in enumerate(params["padding_config"]) if any(padding)]


_INDEXING = ("dimension_numbers", "indices_are_sorted", "unique_indices", "mode")
_SCATTER = (*_INDEXING, "update_jaxpr", "update_consts")
_ELEMENTWISE = (
    *("abs", "sign", "max", "min", "clamp", "square", "sqrt", "rsqrt", "pow"),
    *("exp", "expm1", "log", "log1p", "tanh", "is_finite"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not"),
)

KNOWN = {
    **dict.fromkeys(_ELEMENTWISE, Known()),
    **dict.fromkeys(["add", "add_any", "sub", "neg"], Known(EVERY)),
    **dict.fromkeys(["copy", "stop_gradient", "optimization_barrier"], Known(EVERY)),
    "name": Known(EVERY, ("name",)),
    "device_put": Known(EVERY, ("devices", "srcs", "copy_semantics")),
    "convert_element_type": Known(EVERY, ("new_dtype", "weak_type")),
    "integer_pow": Known(EVERY, ("y",)),
    "mul": Known(is_product=True),
    "div": Known(slice(1)),
    "select_n": Known(slice(1, None)),
    "dot_general": Known(
        params=("dimension_numbers", "precision", "preferred_element_type"), is_product=True
    ),
    "triangular_solve": Known(
        slice(1, 2), ("left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal")
    ),
    "broadcast_in_dim": Known(EVERY, ("shape", "broadcast_dimensions")),
    "reshape": Known(EVERY, ("new_sizes",)),
    "squeeze": Known(EVERY, ("dimensions",)),
    "transpose": Known(EVERY, ("permutation",)),
    "slice": Known(EVERY, ("start_indices", "limit_indices", "strides")),
    "concatenate": Known(EVERY, ("dimension",)),
    "split": Known(EVERY, ("sizes", "axis")),
    "stack": Known(EVERY, ("axis",)),
    "unstack": Known(EVERY, ("axis",)),
    "tile": Known(EVERY, ("reps",)),
    "reduce_sum": Known(EVERY, ("axes",)),
    "cumsum": Known(EVERY, ("axis", "reverse"), lambda params: [params["axis"]]),
    "rev": Known(EVERY, ("dimensions",), lambda params: params["dimensions"]),
    "pad": Known(EVERY, ("padding_config",), _padded_axes),
    "dynamic_slice": Known(slice(1), ("slice_sizes",)),
    "dynamic_update_slice": Known(slice(2)),
    "gather": Known(slice(1), (*_INDEXING, "slice_sizes", "fill_value")),
    **dict.fromkeys(["scatter", "scatter-add", "scatter-sub"], Known(slice(0, 3, 2), _SCATTER)),
    "scatter-mul": Known(slice(1), _SCATTER),
}


def unknown_part(eqn: core.JaxprEqn) -> str | None:
    """A clause on what is not understood of an equation, if anything."""
    name, params = eqn.primitive.name, eqn.params
    if name not in KNOWN:
        return "is not known to be a fixed combination of vectors"
    for param, value in params.items():
        if value is not None and param not in KNOWN[name].params:
            return f"has the parameter {param}, whose effect is not known"
    if name == "scatter" and params["update_jaxpr"] is not None:
        return "applies a function of its own"
    if name == "dot_general" and not isinstance(params["precision"], tuple | None):
        return "chooses a coarser arithmetic"
    return None


def is_linear(eqn: core.JaxprEqn, vectors: set[int]) -> bool:
    """Whether a known equation is affine in the inputs at these places."""
    known = KNOWN[eqn.primitive.name]
    if eqn.primitive.name == "integer_pow":
        return eqn.params["y"] == 1
    if known.is_product:
        return len(vectors) == 1
    return vectors <= set(range(len(eqn.invars))[known.linear_in])
