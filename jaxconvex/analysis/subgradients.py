"""Evaluate a function's jaxpr with rules whose derivatives at the kinks are subgradients."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from jaxconvex.analysis import calls, hessians, patterns, shortcuts, slopes
from jaxconvex.analysis.calls import Program
from jaxconvex.core.jaxprs import Term, bind, equations, walk
from jaxconvex.core.trees import PyTree


def safe(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f(w, *args)` with the same value, and a derivative in w that is right at the kinks.

    Where there is no subgradient, as for -sqrt(w) at 0, the derivative is not finite. Wrap the
    whole function that is differentiated: the rules cannot see what is done with its result.
    """

    @functools.wraps(f, updated=())
    def evaluate(w: PyTree, *args: Any, **kwargs: Any) -> Any:
        trace = jax.make_jaxpr(lambda w: f(w, *args, **kwargs), return_shape=True)
        with jax.disable_jit(False):  # `hypot` is known by its call of `jit`.
            program, shapes = trace(w)
        leaves = jax.tree.leaves(w)
        if _may_change(program):
            evaluator = _Evaluator(marked=hessians.norms_under_curves(program))
            outputs = evaluator.run(program, [True] * len(leaves), *leaves)
        else:
            outputs = core.jaxpr_as_fun(program)(*leaves)
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    return evaluate


def subgradient(f: Callable[..., Any]) -> Callable[..., PyTree]:
    """Like `jax.grad(f)`, but right at the kinks of a convex function in plain `jax.numpy`.

    A subgradient of f at w is a vector g with ``f(u) >= f(w) + <g, u - w>`` for every u. The result
    is sure to be one, or else not finite, if `analyze` proves f convex.

    Args:
        f: A function ``f(w, *args, **kwargs)`` that returns one number. The argument w is an array
            or a pytree.

    Returns:
        A function of the same arguments, whose result is shaped like w.

    Examples:
        >>> jax.grad(jnp.linalg.norm)(jnp.zeros(2)).tolist()
        [nan, nan]
        >>> jc.subgradient(jnp.linalg.norm)(jnp.zeros(2)).tolist()
        [0.0, 0.0]
    """

    @functools.wraps(f, updated=())
    def scalar(w: PyTree, *args: Any, **kwargs: Any) -> Array:
        value = f(w, *args, **kwargs)
        require_scalar(value)
        return value

    return jax.grad(safe(scalar))


def require_scalar(value: Any) -> None:
    """Refuse a result of the user's function that is not one number."""
    if not jax.tree_util.all_leaves([value]):
        raise TypeError(f"f must return one number, got a {type(value).__name__}")
    if jnp.shape(value):
        raise TypeError(
            f"f must return one number, got shape {jnp.shape(value)}; sum or average it"
        )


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
        arguments = [Term(x, jax.typeof(x), flag) for x, flag in zip(values, varies, strict=True)]
        outputs = walk(calls.labelled(program), arguments, self._apply)
        return [jnp.asarray(output.value) for output in outputs]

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
        name = eqn.primitive.name
        carry = calls.carry_of(eqn)
        varies = [x.varies or i in carry for i, x in enumerate(inputs)]
        parameter = _BODIES[name]
        changed: Program | tuple[Program, ...]
        if name == "cond":
            changed = tuple(self._retraced(branch, varies) for branch in eqn.params[parameter])
        else:
            changed = self._retraced(eqn.params[parameter], varies)
        return bind(eqn, [x.value for x in inputs], **{parameter: changed})

    def _retraced(self, body: Program, varies: list[bool]) -> Program:
        """A body or a branch with the rules applied inside. It takes the last of the inputs."""
        if not _may_change(body):
            return body
        avals = [v.aval for v in calls.opened(body).invars]
        run = functools.partial(self.run, body, varies[len(varies) - len(avals) :])
        closed = jax.make_jaxpr(run)(*avals)
        return closed if isinstance(body, core.ClosedJaxpr) else closed.jaxpr


def _by_rule(term: Term, values: list[Array]) -> Array | None:
    """The value of a term, or None if no rule applies to it."""
    assert term.eqn
    if not hessians.is_real(term):
        return None
    if square := hessians.smooth_square(term):
        return square.compute()
    if shortcuts.is_vector_sum(term.eqn):
        return shortcuts.vector_sum(*values)
    if term.op == "div" and (sigmoid := patterns.sigmoid(term)):
        # The quotient's own derivative underflows to 0 where its logarithm still has slope 1.
        return lax.logistic(-sigmoid.x.value if sigmoid.negated else sigmoid.x.value)
    if term.op in _RULES:
        return _RULES[term.op](term, *values)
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
    "abs": lambda _, x: slopes.absolute(x),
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
