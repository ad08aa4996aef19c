"""Carry facts through a jaxpr: fold what is known, apply the rules, note where a proof stops."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend import core
from jax.typing import ArrayLike
from scipy import sparse

from jaxconvex.analysis import calls, layout, patterns, ridges
from jaxconvex.analysis.calls import ALL_CALLS
from jaxconvex.analysis.facts import Facts, Stopped, Unproved, affine, constant, join
from jaxconvex.analysis.rules import RULES, FactReader, logarithms
from jaxconvex.analysis.rules.reader import ANYTHING
from jaxconvex.core.jaxprs import Program, Term, bind, source_line, walk
from jaxconvex.core.loops import Loop

Value: TypeAlias = ArrayLike | Facts | Unproved
"""A term's value in a proof: an array if it is known, else its facts, or why it has none."""

_LONGEST_SCAN = 1024

_LARGEST_BOUNDED = 2**14
"""The most entries of unknown data that are followed one by one."""


class Conclusion(NamedTuple):
    """The facts of a result, and a floor under the curvature of each of its entries."""

    facts: Facts
    strong_convexity: float


class Prover(FactReader):
    """Walks a jaxpr, and finds the `Value` of each term."""

    def prove(self, program: Program, arguments: Sequence[Term]) -> Conclusion:
        """What holds of a jaxpr's one output."""
        (output,) = self._walk(program, arguments)
        result = self.facts(output)
        if not result.finite:
            raise Unproved("its value is infinite or NaN")
        facts = result.but(along=None)  # The largest field is no longer needed.
        return Conclusion(facts, ridges.strong_convexity(self, output))

    def variables(self, avals: Sequence[ShapedArray]) -> list[Term]:
        """The terms that stand for the leaves of w."""
        sizes = [aval.size for aval in avals]
        identity = sparse.eye_array(sum(sizes), format="csr")
        w = affine(self.region, identity, offset=np.zeros(sum(sizes)))
        ends = np.cumsum(sizes)
        places = np.split(np.arange(len(w)), ends[:-1])
        return [Term(w[i], aval, varies=True) for i, aval in zip(places, avals, strict=True)]

    def unknown(self, aval: ShapedArray) -> Term:
        """A term that does not depend on w, and may have any value of its type."""
        if aval.dtype == bool:
            return Term(self.between(Term(None, aval), 0, 1), aval)
        if aval.size > _LARGEST_BOUNDED:
            return Term(ANYTHING, aval)
        return Term(self.between(Term(None, aval), -np.inf, np.inf), aval)

    def _walk(self, program: Program, arguments: Sequence[Term]) -> list[Term]:
        return walk(calls.labelled(program, ALL_CALLS), arguments, self._apply, ALL_CALLS)

    def _apply(self, eqn: core.JaxprEqn, inputs: tuple[Term, ...]) -> Sequence[Value]:
        if not eqn.outvars:
            return []
        if all(x.known for x in inputs):
            return bind(eqn, [x.value for x in inputs])
        varies = any(x.varies for x in inputs)
        term = Term(None, eqn.outvars[0].aval, varies=varies, eqn=eqn, inputs=inputs)
        if not varies and any(x.value is ANYTHING for x in inputs):
            return [self.unknown(aval).value for aval in _output_avals(term)]
        try:
            return [self._annotated(term, output) for output in self._outputs(term)]
        except Unproved as stop:
            if not varies:
                return [self.unknown(aval).value for aval in _output_avals(term)]
            message = str(stop) if isinstance(stop, Stopped) else f"{_place(term)} {stop}"
            return [Stopped(message)] * len(eqn.outvars)

    def _outputs(self, term: Term) -> Sequence[Value]:
        if term.op == "cond" and term.inputs[0].known:
            branch = term.params["branches"][int(term.inputs[0].value)]
            return [x.value for x in self._walk(branch, term.inputs[1:])]
        if term.op in ("custom_vmap_call", calls.SEALED.name):
            body = term.params.get("call") or term.params["call_jaxpr"]
            return [x.value for x in self._walk(body, term.inputs)]
        if term.op == "scan":
            return self._unrolled(term)
        for x in term.inputs:
            if isinstance(x.value, Unproved):
                raise x.value
        avals = _output_avals(term)
        if any(aval.dtype == bool for aval in avals) and _any_may_be_nan(term.inputs):
            raise Unproved("tests a value that is NaN where it takes 0 * log(0)")
        if _is_false_test_for_nan(term):
            return [np.zeros(term.aval.shape, bool)]
        if all(aval.dtype == bool or not aval.size for aval in avals):
            return [self.between(Term(None, aval, term.varies), 0, 1) for aval in avals]
        if term.op not in RULES or not jnp.issubdtype(term.aval.dtype, jnp.floating):
            raise Unproved("has no rule")
        result = RULES[term.op](self, term)
        return result if isinstance(result, list) else [result]

    def _annotated(self, term: Term, output: Value) -> Value:
        """An output, with the first place at which the curvature of any of its entries was lost."""
        if not isinstance(output, Facts):
            return output
        if not term.varies:
            return constant(self.region, lower=output.lower, upper=output.upper)
        output = output.but(may_be_nan=output.may_be_nan or self._may_be_nan(term))
        if output.has_curvature:
            return output.but(reason=None)
        earlier = [output, *(x.value for x in term.inputs if isinstance(x.value, Facts))]
        reason = next((x.reason for x in earlier if x.reason), None)
        return output.but(reason=reason or f"{_place(term)} is not proved convex or concave")

    def _may_be_nan(self, term: Term) -> bool:
        if guard := patterns.guarded_x_log_x(term):
            return _any_may_be_nan([guard.x])
        return _any_may_be_nan(term.inputs) or logarithms.takes_zero_log_zero(self, term)

    def _unrolled(self, scan: Term) -> list[Value]:
        assert scan.eqn
        length = scan.params["length"]
        if not 0 < length <= _LONGEST_SCAN:
            raise Unproved(f"is not unrolled, since it has {length} steps")
        loop = Loop.of(scan.eqn, scan.inputs)
        body = calls.labelled(loop.body, ALL_CALLS)
        carry = loop.carry
        count = len(carry)
        steps = reversed(range(length)) if scan.params["reverse"] else range(length)
        emitted = {}
        for step in steps:
            slices = [_sliced(x, step) for x in loop.sliced]
            results = walk(body, [*loop.constants, *carry, *slices], self._apply, ALL_CALLS)
            carry, emitted[step] = results[:count], results[count:]
        columns = zip(*(emitted[step] for step in range(length)), strict=True)
        stacked = [join([self.facts(x) for x in column]) for column in columns]
        return [*(x.value for x in carry), *stacked]


def _output_avals(term: Term) -> list[ShapedArray]:
    assert term.eqn
    return [v.aval for v in term.eqn.outvars if isinstance(v.aval, ShapedArray)]


def _place(term: Term) -> str:
    assert term.eqn
    return f"{term.op} at {source_line(term.eqn)}"


def _any_may_be_nan(terms: Sequence[Term]) -> bool:
    return any(isinstance(x.value, Facts) and x.value.may_be_nan for x in terms)


def _is_false_test_for_nan(term: Term) -> bool:
    """Whether it is x != x, for an x that is proved to be a number."""
    if term.op != "ne":
        return False
    a, b = term.inputs
    return a is b and a.varies and a.value.finite


def _sliced(x: Term, step: int) -> Term:
    if isinstance(x.value, Unproved):
        raise x.value
    aval = x.aval.update(shape=x.aval.shape[1:])
    if x.value is ANYTHING:
        return Term(ANYTHING, aval)
    index = step if x.known else layout.indices(x.aval.shape)[step].ravel()
    return Term(x.value[index], aval, x.varies)
