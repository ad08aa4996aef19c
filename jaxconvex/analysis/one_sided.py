"""Run a jaxpr with every tie broken as it would fall at w + eps v, for one direction v.

Each value carries its derivative along v, which decides the ties. The result is one smooth piece of
the function, and its gradient is a limit of gradients (Kakade and Lee, 2018). For a convex function
that is a subgradient, provided that the first derivative decides every tie that matters.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core
from jax.flatten_util import ravel_pytree

from jaxconvex.analysis import calls, evaluator, hessians, pieces, ties
from jaxconvex.core.derivatives import substituted
from jaxconvex.core.jaxprs import CALLS, Program, Term, bind, has_guarded_code, walk
from jaxconvex.core.loops import Loop, switch
from jaxconvex.maths import kinks

_OPENED = CALLS | {"checkpoint", "custom_vmap_call", "remat2"}


class Dual(NamedTuple):
    """A value, and its derivative along the direction: None if that is 0 or has no meaning."""

    value: Array
    slope: Array | None

    def filled(self) -> "Dual":
        """With a slope if it is floating, as the carry of a loop needs."""
        value = jnp.asarray(self.value)
        if self.slope is None and ties.is_floating(value):
            return Dual(value, jnp.zeros_like(value))
        return Dual(value, self.slope)


def evaluate(program: core.ClosedJaxpr, values: Sequence[Array], along: Sequence[Array]) -> Array:
    """The one output of a program, on the piece that lies in this direction from its arguments."""
    side = _Side(hessians.norms_under_curves(program), has_guarded_code(program))
    opened = calls.with_bodies(program, _is_opened)
    return side.run(opened, *map(Dual, values, along))[0].value


def _is_opened(eqn: core.JaxprEqn) -> bool:
    return calls.is_known_kink(eqn) and calls.operation(eqn) != "abs"


@dataclasses.dataclass(frozen=True)
class _Side:
    """The walk. Rules look back through terms whose values are arrays, so each term has a twin.

    Attributes:
        marked: The norms whose kinks make a second derivative undefined.
        is_guarded: Whether a test may guard a loop or a callback, and so must fall as written.
    """

    marked: hessians.Norms
    is_guarded: bool
    slopes: dict[Term, Array] = dataclasses.field(default_factory=dict)

    def run(self, program: Program, *arguments: Dual) -> list[Dual]:
        terms = []
        for dual in arguments:
            aval = jax.typeof(dual.value)
            twin = self._noted(Term(dual.value, aval, varies=dual.slope is not None), dual.slope)
            terms.append(Term(twin, aval, varies=True) if twin.varies else twin)
        outputs = walk(calls.labelled(program, CALLS), terms, self._apply)
        return [self._dual(_twin(x)).filled() for x in outputs]

    def _dual(self, twin: Term) -> Dual:
        return Dual(twin.value, self.slopes.get(twin))

    def _noted(self, twin: Term, slope: Array | None) -> Term:
        if slope is not None and ties.is_floating(twin.aval):
            self.slopes[twin] = slope
        return twin

    def _slope_of(self, twin: Term) -> Array:
        return self.slopes[twin] if twin in self.slopes else jnp.zeros_like(twin.value)

    def _apply(self, eqn: core.JaxprEqn, inputs: tuple[Term, ...]) -> Sequence[Array | Term]:
        twins = tuple(map(_twin, inputs))
        if not (eqn.outvars and any(x.varies for x in inputs)):
            return bind(eqn, [x.value for x in twins])
        results = self._results(Term(None, eqn.outvars[0].aval, True, eqn, twins))
        return [
            self._noted(Term(result.value, v.aval, True, eqn, twins), result.slope)
            for result, v in zip(results, eqn.outvars, strict=True)
        ]

    def _results(self, term: Term) -> list[Dual]:
        eqn = term.eqn
        assert eqn
        duals = list(map(self._dual, term.inputs))
        match term.op:
            case "cond":
                return switch(eqn, self.run, duals[0].value, duals[1:])
            case "scan":
                return self._scan(_loop(eqn, duals))
            case "while":
                return self._while(_loop(eqn, duals))
            case "stop_gradient":
                return [Dual(lax.stop_gradient(duals[0].value), duals[0].slope)]
            case "kinks.mark_kink":
                return [duals[0]._replace(value=self._marked(term, duals[0].value))]
            case name if name in _OPENED:
                (body,) = (x for x in eqn.params.values() if isinstance(x, Program))
                return self.run(body, *duals)
        return self._operation(term)

    def _operation(self, term: Term) -> list[Dual]:
        eqn = term.eqn
        assert eqn
        is_fixed = self.is_guarded and term.op in ties.COMPARISONS
        piece = None if is_fixed else pieces.piece(term, self._slope_of)
        operands, function = piece or (term.inputs, lambda *inputs: bind(eqn, inputs))
        duals = list(map(self._dual, operands))
        slopes = _slopes(function, duals, forward=term.op != "custom_vjp_call")
        is_plain = piece is None and len(eqn.outvars) == 1 and hessians.is_real(term)
        better = evaluator.smoothed(term) if is_plain else None
        values = function(*(x.value for x in duals)) if better is None else [better]
        if piece and term.op in ("hypot", "pow", "sqrt"):
            values = [self._marked(term, values[0])]
        return list(map(Dual, values, slopes))

    def _marked(self, norm: Term, value: Array) -> Array:
        assert norm.eqn
        return kinks.mark_kink(value) if norm.eqn.outvars[0] in self.marked else value

    def _scan(self, loop: Loop[Dual]) -> list[Dual]:
        def step(_: None, inputs: list[Dual]) -> tuple[None, list[Dual]]:
            return None, self.run(loop.body, *inputs)

        _, outputs = loop.scan(step, None)
        return outputs

    def _while(self, loop: Loop[Dual]) -> list[Dual]:
        """Its test falls as written, since another answer might never end the loop."""

        def goes_on(carry: list[Dual]) -> Array:
            values = [x.value for x in loop.test_constants + carry]
            return core.jaxpr_as_fun(loop.test)(*values)[0]

        def step(carry: list[Dual]) -> list[Dual]:
            return self.run(loop.body, *loop.constants, *carry)

        return lax.while_loop(goes_on, step, loop.carry)


def _loop(eqn: core.JaxprEqn, duals: list[Dual]) -> Loop[Dual]:
    loop = Loop.of(eqn, duals)
    return dataclasses.replace(loop, carry=[dual.filled() for dual in loop.carry])


def _twin(term: Term) -> Term:
    return term.value if term.varies else term


def _slopes(
    function: Callable[..., list[Array]], duals: Sequence[Dual], *, forward: bool
) -> list[Array | None]:
    """The derivatives of a function's results along the direction. They are not differentiated.

    Args:
        forward: Whether it has a rule for that. A `custom_vjp` has only the reverse one.
    """
    fixed = [lax.stop_gradient(x.value) for x in duals]
    along = {i: x.slope for i, x in enumerate(duals) if x.slope is not None}
    at = {i: fixed[i] for i in along}

    def floating_results(moving: dict[int, Array]) -> list[Array | None]:
        results = function(*substituted(fixed, moving))
        return [y if ties.is_floating(y) else None for y in results]

    if forward:
        return lax.stop_gradient(jax.jvp(floating_results, (at,), (along,))[1])
    results, pull_back = jax.vjp(floating_results, at)
    flat, restore = ravel_pytree(results)

    def entry(i: Array) -> Array:
        unit = jnp.asarray(np.arange(flat.size) == i, flat.dtype)
        (grads,) = pull_back(restore(unit))
        terms = (jnp.sum(grads[k] * along[k]) for k in along)
        return jnp.asarray(sum(terms), flat.dtype)

    entries = lax.map(entry, jnp.arange(flat.size))
    return lax.stop_gradient(restore(entries))
