"""Asking XLA's CPU compiler to run a loop as one kernel.

Otherwise it dispatches each operation of each step, which is up to ten times slower for small
steps. The hint is experimental, and compilation fails if the loop holds an operation that one
kernel cannot. So it is given only to loops of operations known to be safe, the question is asked
again after `vmap`, and derivatives go without it.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

from jaxconvex.core.arguments import is_key
from jaxconvex.core.derivatives import differentiated_as
from jaxconvex.core.devices import on_cpu, target
from jaxconvex.core.jaxprs import equations
from jaxconvex.core.trees import PyTree

_LIBRARY_SIZE = 4096
"""XLA hands a sum of this many entries to a library, as it does any product of two matrices."""

_LARGEST = 2**16
"""Past this many entries in any operation, XLA's own threaded kernels are the quicker."""

_TYPES = "bool float32 float64 int32 int64 uint32 uint64"
_MOVES = """checkpoint cond custom_jvp_call custom_vjp_call dynamic_slice dynamic_update_slice
    gather jit optimization_barrier remat2 scan while"""
_REDUCES = "reduce_max reduce_min reduce_prod reduce_sum"
_OTHERS = """abs add add_any and argmax argmin atan2 broadcast_in_dim ceil clamp concatenate
    convert_element_type copy cos div dot_general eq erf exp exp2 expm1 floor
    ge gt integer_pow iota is_finite le log log1p logistic lt max min mul ne neg not
    or pad pow reduce_and reduce_or rem reshape rev round rsqrt select_n sign
    sin slice split sqrt square squeeze stack stop_gradient sub tanh transpose unstack xor"""


def as_one_kernel(loop: Callable[..., PyTree], *operands: PyTree) -> PyTree:
    """`loop(*operands)`, hinted where that is safe and the platform is a CPU."""
    if not on_cpu() or target().plain:
        return loop(*operands)
    program, shapes = jax.make_jaxpr(loop, return_shape=True)(*operands)

    def plain(constants: list[Any], leaves: list[Any]) -> list[Any]:
        return jax.core.eval_jaxpr(program.jaxpr, constants, *leaves)

    if not all(map(_fits, equations(program))):
        run = plain
    elif target().final:
        run = _hinted(plain)
    else:
        run = _hinted_unless_transformed(jax.jit(plain))
    results = run(list(program.consts), jax.tree.leaves(operands))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _hinted(plain: Callable[..., PyTree]) -> Any:
    @jax.jit
    def kernel(*arguments: PyTree) -> PyTree:
        # XLA aborts on a kernel with an argument that it never reads, so this reads them all.
        firsts = [jnp.ravel(_words(leaf))[:1] for leaf in jax.tree.leaves(arguments)]
        return plain(*arguments), sum(jnp.sum(first != 0) for first in firsts)

    def with_hint(*arguments: PyTree) -> PyTree:
        arguments = lax.optimization_barrier(arguments)  # A constant would be folded in, unread.
        result = set_xla_metadata(kernel(*arguments), xla_cpu_small_call="true", inlineable="false")
        return lax.optimization_barrier(result)[0]

    return with_hint


def _hinted_unless_transformed(plain: Callable[..., PyTree]) -> Any:
    @jax.custom_batching.custom_vmap
    def chosen(*arguments: PyTree) -> PyTree:
        return lax.platform_dependent(*arguments, cpu=_hinted(plain), default=plain)

    @chosen.def_vmap
    def batched(size: int, is_batched: list[Any], *arguments: PyTree) -> PyTree:
        axes = tuple(jax.tree.map(lambda batched: 0 if batched else None, is_batched))
        result = as_one_kernel(jax.vmap(plain, axes, axis_size=size), *arguments)
        return result, jax.tree.map(lambda _: True, result)

    return differentiated_as(plain, chosen)


def _words(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if is_key(leaf) else leaf


def _fits(equation: Any) -> bool:
    """Whether one kernel can hold this equation, and is the quicker way to run it."""
    name = equation.primitive.name
    avals = [v.aval for v in (*equation.invars, *equation.outvars)]
    if any(aval.dtype.name not in _TYPES.split() for aval in avals):
        return False
    if name in _MOVES.split():
        return True
    largest = max((aval.size for aval in avals), default=0)
    if name in _REDUCES.split():
        return largest < _LIBRARY_SIZE
    if name == "dot_general":
        (summed, _), (shared, _) = equation.params["dimension_numbers"]
        free = min(aval.ndim for aval in avals[:2]) - len(summed) - len(shared)
        is_matrix_product = free and summed
        if is_matrix_product or (shared and largest >= _LIBRARY_SIZE):
            return False
    return name in _OTHERS.split() and largest <= _LARGEST
