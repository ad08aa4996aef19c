"""What a function's jaxpr alone says about its slopes, whatever its data may be."""

import weakref
from typing import Any, NamedTuple

from jax.extend import core

from jaxconvex.analysis import calls, ties
from jaxconvex.analysis.analysis import Curvature, host_modes, summary
from jaxconvex.analysis.facts import Unproved
from jaxconvex.analysis.prover import Prover
from jaxconvex.analysis.region import region
from jaxconvex.core.fingerprints import fingerprint
from jaxconvex.core.jaxprs import Program, equations, is_installed, opened, source_line
from jaxconvex.core.traced import Trace, Traced
from jaxconvex.maths.sets import Whole

_MOST_KEPT = 256

_proved: dict[tuple[bytes, range], Curvature] = {}


class Survey(NamedTuple):
    """How far the derivative of a function can be believed.

    Attributes:
        has_loose_ties: Whether it has kinks or branches, and no proof of convexity by composition.
            A rule for each kink may then be wrong at a tie.
        custom_rule: The line at which its author supplied a derivative, if there is one.
        is_readable: Whether its slopes can be had from the function itself. They cannot if it has
            no proof, and has such a rule or stops a gradient.
    """

    has_loose_ties: bool = False
    custom_rule: str | None = None
    is_readable: bool = True

    def joined(self, other: "Survey") -> "Survey":
        """What holds of a sum of the two functions."""
        return Survey(
            self.has_loose_ties or other.has_loose_ties,
            self.custom_rule or other.custom_rule,
            self.is_readable and other.is_readable,
        )


_of_programs: weakref.WeakKeyDictionary[Trace, Survey] = weakref.WeakKeyDictionary()


def survey_of(function: Traced) -> Survey:
    """For a traced function of its first argument."""
    program = function.program
    if program not in _of_programs:
        _of_programs[program] = survey(program.jaxpr, _first_argument(function))
    return _of_programs[program]


def is_proved_convex(function: Traced) -> bool:
    """Whether a traced function is convex in its first argument, whatever its data may be."""
    found = _curvature(function.program.jaxpr, _first_argument(function))
    return found not in (Curvature.CONCAVE, Curvature.UNKNOWN)


def _first_argument(function: Traced) -> range:
    start = len(function.constants)
    return range(start, start + function.program.inputs.children()[0].num_leaves)


def survey(program: core.ClosedJaxpr, varying: range) -> Survey:
    """For a function of these of a program's arguments. The others, and its arrays, are data."""
    has_ties = any(map(ties.can_tie, program.jaxpr.eqns))
    foreign = next(filter(calls.is_foreign_rule, equations(program)), None)
    is_steered = foreign is not None or _stops_a_gradient(program)
    if not (has_ties or is_steered):
        return Survey()
    line = None if foreign is None else _place_of(foreign)
    if _curvature(program, varying) != Curvature.UNKNOWN:
        return Survey(custom_rule=line)
    return Survey(has_ties, line, is_readable=not is_steered)


def _place_of(rule: core.JaxprEqn) -> str:
    """Where its function is defined if the user wrote that, and otherwise where it is called."""
    source = opened(calls.body_of(rule)).debug_info
    if is_installed(source.func_filename):
        return source_line(rule)
    return f"{source.func_filename}:{source.func_lineno} ({source.func_name})"


def _stops_a_gradient(program: Program) -> bool:
    """Whether it does so outside any function with a derivative of its own."""
    eqns = [x for x in opened(program).eqns if not x.primitive.name.startswith("custom_")]
    bodies = (body for eqn in eqns for body in core.jaxprs_in_params(eqn.params))
    is_here = any(eqn.primitive.name == "stop_gradient" for eqn in eqns)
    return is_here or any(map(_stops_a_gradient, bodies))


def _curvature(program: core.ClosedJaxpr, varying: range) -> Curvature:
    """What follows by composition."""
    # `relu` takes one side of its tie and `maximum` half of each, so no pattern may mix them.
    jaxpr = calls.with_bodies(program.jaxpr, calls.takes_one_side, calls.SEALED)
    key = fingerprint(jaxpr, with_rules=False), varying
    if key not in _proved:
        if len(_proved) >= _MOST_KEPT:
            _proved.clear()
        _proved[key] = _prove(opened(jaxpr), varying)
    return _proved[key]


def _prove(jaxpr: core.Jaxpr, varying: range) -> Curvature:
    avals: list[Any] = [v.aval for v in jaxpr.invars]
    constants: list[Any] = [v.aval for v in jaxpr.constvars]
    weights = slice(varying.start, varying.stop)
    with host_modes():
        prover = Prover(region(Whole(), sum(aval.size for aval in avals[weights])))
        arguments = [
            *map(prover.unknown, avals[: weights.start]),
            *prover.variables(avals[weights]),
            *map(prover.unknown, avals[weights.stop :]),
        ]
        data = [prover.unknown(aval).value for aval in constants]
        try:
            return summary([prover.prove(core.ClosedJaxpr(jaxpr, data), arguments)]).curvature
        except Unproved:
            return Curvature.UNKNOWN
