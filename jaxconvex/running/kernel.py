"""Asking XLA's CPU compiler to run a loop as one kernel.

Otherwise JAX 0.10 dispatches each operation of each step, which is up to ten times slower for
small steps. The hint is experimental, and compilation fails if the loop holds an operation that
one kernel cannot, so it is given only to loops made of operations known to be safe. None of them
turns into an unsafe one under `vmap` or `grad`.
"""

from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend import core

from jaxconvex.maths.trees import PyTree

_LARGEST = 2**16
"""Past this many entries in an operation, XLA's own threaded kernels are the quicker."""

_SAFE = frozenset(
    """abs add add_any and argmax argmin atan2 broadcast_in_dim ceil clamp concatenate cond
    convert_element_type copy cos custom_jvp_call custom_vjp_call div dot_general dynamic_slice eq
    erf exp exp2 expm1 floor gather ge gt integer_pow iota is_finite jit le log log1p logistic lt
    max min mul ne neg not optimization_barrier or pad pow reduce_and reduce_max reduce_min
    reduce_or reduce_prod reduce_sum rem reshape rev round rsqrt scan select_n sign sin slice split
    sqrt square squeeze stack stop_gradient sub tanh transpose unstack while xor""".split()  # noqa: SIM905
)


def as_one_kernel(loop: Callable[..., PyTree], *operands: PyTree) -> PyTree:
    """`loop(*operands)`, hinted where that is safe and the platform is a CPU."""
    compiled = jax.jit(loop)
    if not all(map(_fits, _equations(compiled.trace(*operands).jaxpr.jaxpr))):
        return compiled(*operands)

    def hinted(*operands: PyTree) -> PyTree:
        result = compiled(*operands)
        return set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false")

    return lax.platform_dependent(*operands, cpu=hinted, default=compiled)


def _equations(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from _equations(inner)


def _fits(equation: Any) -> bool:
    name = equation.primitive.name
    passes_data_on = name in ("dynamic_slice", "gather") or any(
        core.jaxprs_in_params(equation.params)
    )
    values = () if passes_data_on else (*equation.invars, *equation.outvars)
    return name in _SAFE and all(v.aval.size <= _LARGEST for v in values)
