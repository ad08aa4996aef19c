"""Second derivatives at the kink of a norm or an absolute value.

The subgradient 0 at such a kink hides the curvature of whatever is applied to the norm. So a plain
square is computed without the norm, and a norm that reaches any other curved function is marked,
which makes the second derivative NaN. The remaining norms need no mark and get none: its NaN would
also reach the derivative of their value, which a differentiated run may carry along.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core

from jaxconvex.analysis import calls, layout, patterns
from jaxconvex.core.jaxprs import Program, Term, bind, carried, input_types, walk
from jaxconvex.maths import kinks

_PIECEWISE_LINEAR = {
    *layout.SOURCES,
    *("add", "add_any", "convert_element_type", "neg", "optimization_barrier", "reduce_sum", "sub"),
    *("abs", "clamp", "cummax", "cummin", "max", "min", "reduce_max", "reduce_min"),
    *("kinks.mark_kink", "kinks.maximum", "sort", "top_k"),
}
_PIECEWISE_CONSTANT = {"ceil", "floor", "round", "sign", "stop_gradient"}
_BILINEAR = {"conv_general_dilated", "dot_general", "mul"}


class SmoothSquare(NamedTuple):
    """A way to compute the square of a norm that does not pass through its kink."""

    operands: tuple[Term, ...]
    compute: Callable[[], Array]


def smooth_square(term: Term) -> SmoothSquare | None:
    """For a term that squares a norm or an absolute value, its value without that kink."""
    power = patterns.power(term)
    if power and power.exponent == 2:
        return _square_of(power.base)
    product = patterns.weighted_square(term)
    square = product and _square_of(product.base)
    if not (product and square):
        return None

    def compute() -> Array:
        assert term.eqn
        value = square.compute()
        for factor in product.factors:
            value = factor.applied_to(value)
        if term.op == "mul":
            return value
        return bind(term.eqn, [value, jnp.ones_like(value)])[0]

    return SmoothSquare(square.operands, compute)


def _square_of(norm: Term) -> SmoothSquare | None:
    if not norm.varies or not _has_type(norm, jnp.floating):
        return None
    match norm.op, norm.inputs:
        case "abs", (z,) if _has_type(z, jnp.complexfloating):
            return SmoothSquare((z,), lambda: z.value.real**2 + z.value.imag**2)
        case "abs", (x,):
            return _square_of(x) or SmoothSquare((x,), lambda: x.value**2)
        case "hypot", operands:
            return SmoothSquare(operands, lambda: _squared_hypot(norm))
        case "kinks.mark_kink", (x,):
            return _square_of(x)
        case "kinks.l2_norm", (x,):
            return SmoothSquare((x,), lambda: calls.in_result_shape(norm, 0, x.value**2))
        case "min", (a, b):
            return _square_of_capped(norm, a, cap=b) or _square_of_capped(norm, b, cap=a)
    return _square_of_root(norm)


def _squared_hypot(hypot: Term) -> Array:
    a, b = calls.hypot_operands(hypot)
    return a * a + b * b


def _square_of_root(root: Term) -> SmoothSquare | None:
    power = patterns.power(root)
    if not power or power.exponent != 0.5 or power.base.aval.shape != root.aval.shape:
        return None
    powers = patterns.sum_of_powers(power.base)
    if not powers or powers.degree < 2:
        return None

    def compute() -> Array:
        total = power.base.value
        if not powers.weights:
            return total
        return total * jnp.where(total < 0, jnp.nan, jnp.ones_like(total))

    return SmoothSquare((power.base,), compute)


def _square_of_capped(capped: Term, norm: Term, cap: Term) -> SmoothSquare | None:
    """The square of min(norm, cap), as in Huber's loss."""
    square = None if cap.varies else _square_of(norm)
    if not square:
        return None

    def compute() -> Array:
        # Elsewhere the minimum itself is kept, so that all its uses agree on a tie with the cap.
        at_kink = (norm.value == 0) & (cap.value > 0)
        return jnp.where(at_kink, square.compute(), capped.value**2)

    return SmoothSquare(square.operands, compute)


def is_real(term: Term) -> bool:
    """Whether its value is floating, and none of its inputs is complex."""
    has_complex_input = any(_has_type(x, jnp.complexfloating) for x in term.inputs)
    return _has_type(term, jnp.floating) and not has_complex_input


def _has_type(term: Term, kind: type) -> bool:
    return isinstance(term.aval, jax.core.ShapedArray) and jnp.issubdtype(term.aval.dtype, kind)


Norms = frozenset[core.Var]
"""Norms, each named by the variable of the jaxpr that holds it."""

_NONE: Norms = frozenset()


def marked(norm: Term, value: Array) -> Array:
    """The value of a norm, such that a curved function of it has a NaN Hessian at the kink."""
    if norm.op in ("pow", "sqrt"):
        # A root's slope 0 comes from a `where`, which stops a NaN. A product with 0 passes it on.
        total = norm.inputs[0].value
        value = jnp.where(value == 0, 0 * total, value)
    return kinks.mark_kink(value)


def norms_under_curves(program: Program) -> Norms:
    """The norms that may reach a curved function, other than a square that is made smooth."""
    search = _Search()
    arguments = [Term(_NONE, aval, varies=True) for aval in input_types(program)]
    search.through(program, arguments)
    return search.found


def _norms_in(*terms: Term) -> Norms:
    return _NONE.union(*(term.value for term in terms if term.varies))


@dataclasses.dataclass
class _Search:
    """A walk in which a term's value is the set of norms in which it is piecewise linear."""

    found: Norms = _NONE

    def through(self, program: Program, inputs: Sequence[Term]) -> list[Norms]:
        """The norms in each output of a program, which takes the last of the inputs."""
        types = input_types(program)
        taken = inputs[len(inputs) - len(types) :]
        # New terms have no history, since the rules cannot look out of a body either.
        arguments = [
            Term(_norms_in(x), aval, x.varies) for x, aval in zip(taken, types, strict=True)
        ]
        outputs = walk(calls.labelled(program), arguments, self._apply)
        return [_norms_in(output) for output in outputs]

    def _apply(self, eqn: core.JaxprEqn, inputs: tuple[Term, ...]) -> list[Norms]:
        if not eqn.outvars or not any(x.varies for x in inputs):
            return [_NONE] * len(eqn.outvars)
        term = Term(None, eqn.outvars[0].aval, varies=True, eqn=eqn, inputs=inputs)
        if term.op in ("cond", "scan", "while") or term.op in calls.ALL_CALLS:
            return self._through_bodies(term)
        passed = self._passed_on(term)
        if _may_be_a_norm(term):
            passed |= {eqn.outvars[0]}
        return [passed] * len(eqn.outvars)

    def _passed_on(self, term: Term) -> Norms:
        if term.op in _PIECEWISE_CONSTANT or not _has_type(term, jnp.inexact):
            return _NONE
        if _is_piecewise_linear(term):
            return _norms_in(*term.inputs)
        self.found |= _norms_in(*_curved_in(term))
        return _NONE

    def _through_bodies(self, term: Term) -> list[Norms]:
        assert term.eqn
        if term.op == "cond":
            branches = [self.through(body, term.inputs) for body in term.params["branches"]]
            return [_NONE.union(*results) for results in zip(*branches, strict=True)]
        body = term.params["body_jaxpr"] if term.op == "while" else calls.body_of(term.eqn)
        carry = carried(term.eqn)
        if not carry:
            return self.through(body, term.inputs)

        def step(norms: Norms) -> list[Norms]:
            inputs = list(term.inputs)
            for i in carry:
                inputs[i] = Term(norms, inputs[i].aval, varies=True)
            return self.through(body, inputs)

        at_start = _norms_in(*(term.inputs[i] for i in carry))
        after_one_step = step(at_start)[: len(carry)]
        return step(at_start.union(*after_one_step))


def _may_be_a_norm(term: Term) -> bool:
    """Whether its value may be a norm, with its kink at 0."""
    if not _has_type(term, jnp.floating):
        return False
    if power := patterns.power(term):
        return 0 < power.exponent < 1
    return term.op in ("abs", "hypot", "kinks.mark_kink", "pow", "svd")


def _is_piecewise_linear(term: Term) -> bool:
    if term.op in _BILINEAR:
        return not all(x.varies for x in term.inputs)
    if term.op == "div":
        return not term.inputs[1].varies
    power = patterns.power(term)
    return power.exponent == 1 if power else term.op in _PIECEWISE_LINEAR


def _curved_in(term: Term) -> tuple[Term, ...]:
    """The terms whose kinks would make the second derivative of this one wrong."""
    if square := smooth_square(term):
        return square.operands
    power = patterns.power(term)
    if power and power.exponent > 2 and _may_be_a_norm(power.base):
        return power.base.inputs  # At the norm's own kink the second derivative truly is 0.
    return term.inputs
