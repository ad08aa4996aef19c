"""A convex function with its kinks rounded off, so that it has a curvature for Newton's method.

Each maximum becomes `smooth_max`, and each norm sqrt(norm^2 + width^2). Both are convex in their
arguments and the width together, and change nothing at width 0. If the whole is then still convex
by composition, its tangent at any point and width, followed down to width 0, lies under the
function. So the smoothed slopes give a certificate, however wide the kinks were made.

A proof for any data does not know the sign of a weight, as in `z["weight"] * hinge`. The rounded
function may then be defined only where its weights are not negative, and be NaN elsewhere.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

from jaxconvex.analysis import calls, layout, patterns
from jaxconvex.analysis.analysis import Curvature, host_modes, summary
from jaxconvex.analysis.facts import Unproved
from jaxconvex.analysis.prover import Prover
from jaxconvex.analysis.region import region
from jaxconvex.core.fingerprints import fingerprint
from jaxconvex.core.jaxprs import Program, Term, bind, input_types, interpret, walk
from jaxconvex.core.trees import PyTree
from jaxconvex.maths.sets import Whole

Maximum = Callable[[Array, Array, Array], Array]

_KINKS = {"abs", "clamp", "kinks.l2_norm", "max", "min", "reduce_max", "reduce_min"}
_SUMS = {"add", "add_any", "convert_element_type", "kinks.mark_kink", "neg", "reduce_sum", "sub"}
_PRODUCTS = {"div", "dot_general", "mul"}

_MOST_KEPT = 256

_proved: dict[Any, float | None] = {}

_STAND_IN = core.Primitive("smooth_max")
"""What the proof sees of `smooth_max`: one operation, into which no pattern looks."""
_STAND_IN.def_abstract_eval(lambda a, b, width: a)


@jax.custom_jvp
def smooth_max(a: Array, b: Array, width: Array) -> Array:
    """The largest of s a + (1 - s) b + width s (1 - s) over s in [0, 1].

    It is max(a, b) unless a and b are within `width` of each other.
    """
    share = _share(a, b, width)
    return share * a + (1 - share) * b + width * share * (1 - share)


@smooth_max.defjvp
def _smooth_max_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    share = _share(*primals)
    da, db, dwidth = tangents
    return smooth_max(*primals), share * da + (1 - share) * db + share * (1 - share) * dwidth


def _share(a: Array, b: Array, width: Array) -> Array:
    return jnp.clip(0.5 + (a - b) / (2 * width), 0, 1)


class Smoothed(NamedTuple):
    """`f(x, z, width)`, which less mu / 2 norm(x)^2 is convex in x and the width together."""

    f: Callable[[Array, PyTree, Array], Array]
    mu: float


def smoothed(f: Callable[[Array, PyTree], Array], x: Any, z: PyTree) -> Smoothed | None:
    """For arguments shaped like these, and any z. None if it has no such kink, or no proof."""
    with jax.disable_jit(False):
        program = jax.make_jaxpr(f)(x, z)
    program = calls.with_bodies(program, _has_plain_body)
    labelled = calls.labelled(program)
    outer = _outer_terms(labelled)
    kinks = _results(filter(_is_kink, outer))
    if not kinks:
        return None

    def using(maximum: Maximum, weighted: set[core.Var]) -> Callable[[Array, PyTree, Array], Array]:
        def rounded(x: Array, z: PyTree, width: Array) -> Array:
            data = jax.tree.leaves(z)
            varies = [True] + [False] * len(data)
            apply = _Rounding(kinks, weighted, maximum, width).apply
            return interpret(labelled, [x, *data], apply, varies=varies)[0]

        return rounded

    width = jax.ShapeDtypeStruct((), x.dtype)
    products = _results(_weighted_terms(outer))
    for weighted in [set(), products] if products else [set()]:
        mu = _strong_convexity(jax.make_jaxpr(using(_STAND_IN.bind, weighted))(x, z, width))
        if mu is not None:
            return Smoothed(using(smooth_max, weighted), mu)
    return None


def _has_plain_body(eqn: core.JaxprEqn) -> bool:
    """Whether its custom derivative is to be ignored."""
    return calls.is_known_kink(eqn) or calls.is_foreign_rule(eqn)


def _outer_terms(program: Program) -> set[Term]:
    """Those in which the result is piecewise linear. A kink under a square needs no rounding."""
    found = set()
    x, *data = input_types(program)
    arguments = [Term(None, x, varies=True), *(Term(None, aval) for aval in data)]
    pending = walk(program, arguments, lambda eqn, _: [None] * len(eqn.outvars))
    while pending:
        term = pending.pop()
        if term in found or not (term.varies and term.eqn):
            continue
        if not jnp.issubdtype(term.aval.dtype, jnp.floating):
            continue
        found.add(term)
        if _is_kink(term) or _is_linear(term):
            pending += term.inputs
    return found


def _weighted_terms(outer: set[Term]) -> Iterator[Term]:
    """The multiples of terms that are not affine, whose curvature rests on the factor's sign."""
    bent = {term for term in outer if not _is_linear(term)}
    while above := {term for term in outer - bent if not bent.isdisjoint(term.inputs)}:
        bent |= above
    return (term for term in bent if term.op in _PRODUCTS and _is_linear(term))


def _results(terms: Iterable[Term]) -> set[core.Var]:
    return {term.eqn.outvars[0] for term in terms if term.eqn}


def _is_kink(term: Term) -> bool:
    if term.op == "sqrt":
        powers = patterns.sum_of_powers(term.inputs[0])
        return powers is not None and powers.degree == 2
    if term.op == "select_n":
        order = patterns.comparison(term.inputs[0])
        return order is not None and {order.smaller, order.larger} == set(term.inputs[1:])
    return term.op in _KINKS


def _is_linear(term: Term) -> bool:
    if term.op in ("mul", "dot_general"):
        return not all(x.varies for x in term.inputs)
    if term.op == "div":
        return not term.inputs[1].varies
    return term.op in _SUMS or term.op in layout.MOVES


class _Rounding(NamedTuple):
    """Runs a program with these kinks rounded, and no negative factor in the `weighted` terms."""

    kinks: set[core.Var]
    weighted: set[core.Var]
    maximum: Maximum
    width: Array

    def apply(self, eqn: core.JaxprEqn, inputs: tuple[Term, ...]) -> list[Array]:
        values = [x.value for x in inputs]
        if eqn.primitive.name == "kinks.mark_kink":
            return values
        if eqn.outvars and eqn.outvars[0] in self.kinks and any(x.varies for x in inputs):
            term = Term(None, eqn.outvars[0].aval, varies=True, eqn=eqn, inputs=inputs)
            if _is_kink(term):  # A jitted helper's other calls share its variables.
                return [self._rounded(term, values)]
        if eqn.outvars and eqn.outvars[0] in self.weighted:
            values = [x.value if x.varies else _unless_negative(x) for x in inputs]
        return bind(eqn, values)

    def _rounded(self, term: Term, values: list[Array]) -> Array:
        width = self.width.astype(term.aval.dtype)
        x = values[0]
        match term.op:
            case "abs":
                return self._larger(x, -x)
            case "max":
                return self._larger(*values)
            case "min":
                return self._smaller(*values)
            case "clamp":
                return self._smaller(self._larger(x, values[1]), values[2])
            case "reduce_max":
                return self._largest(x, term.params["axes"])
            case "reduce_min":
                return -self._largest(-x, term.params["axes"])
            case "sqrt":
                return jnp.sqrt(x + width**2)
            case "kinks.l2_norm":
                return jnp.sqrt(calls.in_result_shape(term, 0, x**2) + width**2)
        test, if_false, _ = term.inputs
        order = patterns.comparison(test)
        takes_larger = order is not None and if_false is order.smaller
        return self._larger(*values[1:]) if takes_larger else self._smaller(*values[1:])

    def _larger(self, a: Array, b: Array) -> Array:
        a, b = jnp.broadcast_arrays(a, b)
        return self.maximum(a, b, self.width.astype(a.dtype))

    def _smaller(self, a: Array, b: Array) -> Array:
        return -self._larger(-a, -b)

    def _largest(self, x: Array, axes: tuple[int, ...]) -> Array:
        """A tournament of pairs."""
        x = jnp.moveaxis(x, axes, range(len(axes)))
        x = x.reshape(-1, *x.shape[len(axes) :])
        while len(x) > 1:
            half = len(x) // 2
            winners = self._larger(x[:half], x[half : 2 * half])
            x = jnp.concatenate([winners, x[2 * half :]])
        return x[0]


def _unless_negative(factor: Term) -> Array:
    """Itself, or NaN, in a form whose sign a proof can see. That of a literal is plain already."""
    return factor.value if factor.number() is not None else jnp.square(jnp.sqrt(factor.value))


def _strong_convexity(program: core.ClosedJaxpr) -> float | None:
    """In its first argument, whatever its data are. None if it may not be convex."""
    numbers = [_number(constant) for constant in program.consts]
    key = fingerprint(program.jaxpr, with_rules=False), *numbers
    if key not in _proved:
        if len(_proved) >= _MOST_KEPT:
            _proved.clear()
        _proved[key] = _prove(program, numbers)
    return _proved[key]


def _number(constant: Any) -> float | None:
    is_known = np.size(constant) == 1 and not isinstance(constant, jax.core.Tracer)
    if not (is_known and jnp.issubdtype(constant.dtype, jnp.floating)):
        return None
    return np.asarray(constant).item()


def _prove(program: core.ClosedJaxpr, numbers: list[float | None]) -> float | None:
    x, *others = program.in_avals
    variables: list[Any] = program.jaxpr.constvars
    with host_modes():
        prover = Prover(region(Whole(), x.size))
        data = [
            prover.unknown(variable.aval).value if number is None else constant
            for variable, constant, number in zip(variables, program.consts, numbers, strict=True)
        ]
        arguments = [*prover.variables([x]), *map(prover.unknown, others)]
        try:
            found = summary([prover.prove(core.ClosedJaxpr(program.jaxpr, data), arguments)])
        except Unproved:
            return None
    return found.strong_convexity if found.curvature == Curvature.CONVEX else None
