"""The units of an equation's result, from those of its inputs. None stands for any units."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax.extend import core

from jaxconvex.core.units import PURE, Ledger, PhysicalUnits
from jaxconvex.worstcase.reading.primitives import KNOWN

COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}

_POWERS = {"sqrt": 0.5, "rsqrt": -0.5, "square": 2}
_OF_LIKE_TERMS = {"abs", "max", "min", "clamp", "reduce_max", "reduce_min", "cummax", "cummin"}


def units_after(
    eqn: core.JaxprEqn, inputs: Sequence[PhysicalUnits | None], exponent: Any, ledger: Ledger
) -> PhysicalUnits | None:
    """An operation that has no rule here takes its inputs for pure numbers.

    Args:
        exponent: The value of the last input, if that is one fixed number.
    """
    name = eqn.primitive.name
    plain = [units or PURE for units in inputs]  # With a zero factor, the result fits any units.
    if name in ("mul", "dot_general"):
        return plain[0] * plain[1]
    if name == "div":
        return plain[0] / plain[1]
    if name == "triangular_solve" and not eqn.params["unit_diagonal"]:
        return plain[1] / plain[0]
    if name in _POWERS or name == "integer_pow":
        return plain[0] ** _POWERS.get(name, eqn.params.get("y", 1))
    if name == "pow" and exponent is not None:
        ledger.drop(inputs[1])
        return plain[0] ** exponent
    if name in COMPARISONS:
        ledger.common(*inputs)
        return PURE
    if name == "convert_element_type" and not jnp.issubdtype(eqn.params["new_dtype"], jnp.floating):
        ledger.drop(inputs[0])
        return PURE
    if name in ("sign", "is_finite"):
        return PURE
    places = range(len(inputs))
    terms = places if name in _OF_LIKE_TERMS else places[_linear_in(name)]
    for place in set(places) - set(terms):
        ledger.drop(inputs[place])
    return ledger.common(*(inputs[place] for place in terms)) if terms else PURE


def _linear_in(name: str) -> slice:
    return KNOWN[name].linear_in if name in KNOWN else slice(0)
