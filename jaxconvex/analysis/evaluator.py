"""Run a jaxpr with a rule for each kink, whose derivative there is a subgradient of that kink.

The rules compose wherever convexity does. Elsewhere they are right only away from ties.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from jaxconvex.analysis import calls, hessians, patterns, shortcuts, slopes, ties
from jaxconvex.core.jaxprs import (
    Program,
    Term,
    bind,
    carried,
    equations,
    input_types,
    interpret,
    map_bodies,
    retraced,
)


def evaluate(program: core.ClosedJaxpr, *values: Array) -> list[Array]:
    """The outputs of a program, with the rules' derivatives in all of its arguments."""
    if not _may_change(program):
        return core.jaxpr_as_fun(program)(*values)
    evaluator = _Evaluator(marked=hessians.norms_under_curves(program))
    return evaluator.run(program, [True] * len(values), *values)


def evaluate_with_ties(program: core.ClosedJaxpr, *values: Array) -> tuple[list[Array], Array]:
    """`evaluate`, and whether any operation may have met a tie on the way."""
    evaluator = _Watching(marked=hessians.norms_under_curves(program), met=[])
    outputs = evaluator.run(program, [True] * len(values), *values)
    return outputs, functools.reduce(jnp.logical_or, evaluator.met, jnp.array(False))


def _may_change(program: Program) -> bool:
    """Whether any rule may apply. If none does, the program keeps its own `jit` calls."""
    names = set(map(calls.operation, equations(program)))
    may_hold_a_sigmoid = {"div", "exp"} <= names
    has_vector_sum = any(map(shortcuts.is_vector_sum, equations(program)))
    return bool(names & _RULES.keys()) or may_hold_a_sigmoid or has_vector_sum


@dataclasses.dataclass(frozen=True)
class _Evaluator:
    """Runs a jaxpr with the rules, and marks the kinks of the norms in `marked`."""

    marked: hessians.Norms

    def run(self, program: Program, varies: Sequence[bool], *values: Array) -> list[Array]:
        outputs = interpret(calls.labelled(program), values, self._apply, varies=varies)
        return list(map(jnp.asarray, outputs))

    def _apply(self, eqn: core.JaxprEqn, inputs: tuple[Term, ...]) -> list[Array]:
        values = [x.value for x in inputs]
        if not any(x.varies for x in inputs):
            return bind(eqn, values)
        if eqn.primitive.name in _BODIES:
            return self._control_flow(eqn, inputs)
        if len(eqn.outvars) != 1:
            return bind(eqn, values)
        term = Term(None, eqn.outvars[0].aval, varies=True, eqn=eqn, inputs=inputs)
        result = _by_rule(term, values)
        is_no_norm = result is None and term.op in ("pow", "sqrt")
        if result is None:
            (result,) = bind(eqn, values)
        if eqn.outvars[0] in self.marked and not is_no_norm:
            return [hessians.marked(term, result)]
        return [result]

    def _control_flow(self, eqn: core.JaxprEqn, inputs: tuple[Term, ...]) -> list[Array]:
        carry = carried(eqn)
        varies = [x.varies or i in carry for i, x in enumerate(inputs)]
        parameter = _BODIES[eqn.primitive.name]
        changed = map_bodies(lambda body: self._retraced(body, varies), eqn.params[parameter])
        return bind(eqn, [x.value for x in inputs], **{parameter: changed})

    def _retraced(self, body: Program, varies: list[bool]) -> Program:
        """A body or a branch with the rules applied inside. It takes the last of the inputs."""
        if not _may_change(body):
            return body
        types = input_types(body)
        taken = varies[len(varies) - len(types) :]
        run = functools.partial(_Evaluator(self.marked).run, body, taken)
        return retraced(body, run, types)


@dataclasses.dataclass(frozen=True)
class _Watching(_Evaluator):
    """Also collects, for each operation that can tie, whether it did."""

    met: list[Array]

    def _apply(self, eqn: core.JaxprEqn, inputs: tuple[Term, ...]) -> list[Array]:
        self.met.extend(ties.met(eqn, inputs))
        return super()._apply(eqn, inputs)


def _by_rule(term: Term, values: list[Array]) -> Array | None:
    """The value of a term, or None if no rule applies to it."""
    if not hessians.is_real(term):
        return None
    value = smoothed(term)
    if value is None and term.op in _RULES:
        return _RULES[term.op](term, *values)
    return value


def smoothed(term: Term) -> Array | None:
    """The value of a smooth real term in a form with better derivatives, if it has one."""
    assert term.eqn
    if square := hessians.smooth_square(term):
        return square.compute()
    if shortcuts.is_vector_sum(term.eqn):
        return shortcuts.vector_sum(*(x.value for x in term.inputs))
    if term.op == "div" and (sigmoid := patterns.sigmoid(term)):
        # The quotient's own derivative underflows to 0 where its logarithm still has slope 1.
        return lax.logistic(-sigmoid.x.value if sigmoid.negated else sigmoid.x.value)
    return None


def _root(term: Term, x: Array, *exponent: Array) -> Array | None:
    """A root that is a norm, with slope 0 at 0. Any other root keeps its infinite slope."""
    assert term.eqn
    power = patterns.power(term)
    if not power or not 0 < power.exponent < 1:
        return None
    powers = patterns.sum_of_powers(power.base)
    if not powers or powers.degree * power.exponent < 1 - jnp.finfo(term.aval.dtype).eps:
        return None
    at_kink = x == 0
    for weight in powers.weights:
        at_kink &= ~jnp.any(weight.value < 0)
    (root,) = bind(term.eqn, [jnp.where(at_kink, 1, x), *exponent])
    return jnp.where(at_kink, 0, root)


def _absolute(term: Term, x: Array) -> Array:
    """A sum of even powers has no kink to lose its curvature at."""
    powers = patterns.sum_of_powers(term.inputs[0])
    return x if powers and not powers.weights else slopes.absolute(x)


def _largest(term: Term, x: Array) -> Array:
    if shortcuts.is_affine_pieces(term.inputs[0], term):
        return shortcuts.chosen_piece(term.inputs[0], jnp.argmax)
    return slopes.largest(x, term.params["axes"])


def _smallest(term: Term, x: Array) -> Array:
    if shortcuts.is_affine_pieces(term.inputs[0], term):
        return shortcuts.chosen_piece(term.inputs[0], jnp.argmin)
    return -slopes.largest(-x, term.params["axes"])


def _kinks_maximum(term: Term, _: Array) -> Array | None:
    if shortcuts.is_affine_pieces(term.inputs[0], term):
        return shortcuts.chosen_piece(term.inputs[0], jnp.argmax)
    return None


_RULES: dict[str, Callable[..., Array | None]] = {
    "abs": _absolute,
    "max": lambda _, x, y: slopes.larger(x, y),
    "min": lambda _, x, y: slopes.smaller(x, y),
    "clamp": lambda _, low, x, high: slopes.smaller(slopes.larger(x, low), high),
    "reduce_max": _largest,
    "reduce_min": _smallest,
    "sqrt": _root,
    "pow": _root,
    "svd": lambda *_: None,  # JAX's derivative is a subgradient, but the kink may need a mark.
    "hypot": lambda term, *_: slopes.hypot(*calls.hypot_operands(term)),
    "kinks.maximum": _kinks_maximum,
    "kinks.mark_kink": lambda _, norm: norm,  # It is put back only where it is needed.
}
"""Each takes a term and the values of its inputs, and gives None to leave the term as it is."""

_BODIES = {
    "cond": "branches",
    "scan": "jaxpr",
    "while": "body_jaxpr",
    "remat2": "jaxpr",
    "checkpoint": "jaxpr",
}
"""From a primitive of control flow to the parameter that holds what it runs."""
