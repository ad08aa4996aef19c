"""Carry facts through a jaxpr: fold what is known, apply the rules, note where a proof stops."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxconvex.analysis import layout
from jaxconvex.analysis.facts import Facts, Stopped, Unproved, constant, join
from jaxconvex.analysis.rules import RULES, Rules
from jaxconvex.core.jaxprs import CALLS, Term, bind, carried, source_line, walk

_INLINED = CALLS | {"checkpoint", "custom_jvp_call", "custom_vjp_call", "remat2"}

_LONGEST_SCAN = 1024


class Prover(Rules):
    """A walk in which a term's value is an array if it is known, else `Facts` or `Unproved`."""

    def prove(self, program: Any, arguments: Sequence[Term]) -> Facts:
        """The facts of a jaxpr's one output."""
        result = self.facts(self._walk(program, arguments)[0])
        if not result.finite:
            raise Unproved("its value is infinite or NaN")
        return result

    def unknown(self, aval: Any) -> Term:
        """A term that does not depend on w, and may have any value of its type."""
        limits = (0, 1) if aval.dtype == bool else (-np.inf, np.inf)
        return Term(self.between(Term(None, aval), *limits), aval)

    def _walk(self, program: Any, arguments: Sequence[Term]) -> list[Term]:
        return walk(program, arguments, self._apply, _INLINED)

    def _apply(self, eqn: core.JaxprEqn, inputs: tuple[Term, ...]) -> Sequence[Any]:
        if not eqn.outvars:
            return []
        if all(x.known for x in inputs):
            return bind(eqn, [x.value for x in inputs])
        term = Term(None, eqn.outvars[0].aval, any(x.varies for x in inputs), eqn, inputs)
        try:
            return [self._annotated(term, x) for x in self._outputs(term)]
        except Unproved as stop:
            if not term.varies:
                return [self.unknown(v.aval).value for v in eqn.outvars]
            where = "" if isinstance(stop, Stopped) else f"{term.op} at {source_line(eqn)} "
            return [Stopped(f"{where}{stop}")] * len(eqn.outvars)

    def _outputs(self, term: Term) -> Sequence[Any]:
        assert term.eqn
        first = term.inputs[0]
        if term.op == "cond" and first.known:
            branch = term.params["branches"][int(first.value)]
            return [x.value for x in self._walk(branch, term.inputs[1:])]
        if term.op == "scan":
            return self._unrolled(term)
        for x in term.inputs:
            if isinstance(x.value, Unproved):
                raise x.value
        if term.op == "ne" and first is term.inputs[1] and first.varies and first.value.finite:
            return [np.zeros(term.aval.shape, bool)]  # A test for NaN.
        avals: list[Any] = [v.aval for v in term.eqn.outvars]
        if all(aval.dtype == bool or not aval.size for aval in avals):
            return [self.between(Term(None, aval, term.varies), 0, 1) for aval in avals]
        if term.op not in RULES or not jnp.issubdtype(term.aval.dtype, jnp.floating):
            raise Unproved("has no rule")
        result = RULES[term.op](self, term)
        return result if isinstance(result, list) else [result]

    def _annotated(self, term: Term, x: Any) -> Any:
        if not isinstance(x, Facts):
            return x
        if not term.varies:
            return constant(self.region, x.lower, x.upper)
        if (x.convex | x.concave).all():
            return x.but(reason=None)
        assert term.eqn
        earlier = [x, *(i.value for i in term.inputs if isinstance(i.value, Facts))]
        reason = next((y.reason for y in earlier if y.reason), None)
        return x.but(
            reason=reason or f"{term.op} at {source_line(term.eqn)} is not proved convex or concave"
        )

    def _unrolled(self, scan: Term) -> list[Any]:
        assert scan.eqn
        body, length = scan.params["jaxpr"], scan.params["length"]
        if not 0 < length <= _LONGEST_SCAN:
            raise Unproved(f"is not unrolled, since it has {length} steps")
        passed = carried(scan.eqn)
        fixed, carry = scan.inputs[: passed.start], [scan.inputs[i] for i in passed]
        steps = {}
        for step in range(length)[:: -1 if scan.params["reverse"] else 1]:
            slices = [_sliced(x, step) for x in scan.inputs[passed.stop :]]
            results = self._walk(body, [*fixed, *carry, *slices])
            carry, steps[step] = results[: len(carry)], results[len(carry) :]
        columns = zip(*(steps[step] for step in range(length)), strict=True)
        return [x.value for x in carry] + [join(list(map(self.facts, ys))) for ys in columns]


def _sliced(x: Term, step: int) -> Term:
    if isinstance(x.value, Unproved):
        raise x.value
    index = step if x.known else layout.indices(x.aval.shape)[step].ravel()
    return Term(x.value[index], x.aval.update(shape=x.aval.shape[1:]), x.varies)
