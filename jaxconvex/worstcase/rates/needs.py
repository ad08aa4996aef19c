"""Which leaves of a method's state its questions and its answer depend on. It only proposes.

A proof leaves the others out. An average that is kept and never returned would otherwise make the
step depend on t, and cost it its linear rate.
"""

from collections.abc import Iterable

from jax.extend import core

from jaxconvex.core.jaxprs import equations
from jaxconvex.worstcase.tracing.programs import Programs

_ALWAYS_READ = ("oracle_", "cond", "while", "scan")
"""How the primitives begin whose inputs must be known, even if their results are of no use."""


def unneeded_leaves(programs: Programs) -> set[int]:
    """By their numbers."""
    count = len(programs.step.jaxpr.outvars)
    needed: set[int] = set()
    for program in (programs.answer, *programs.formulas):
        needed |= _leaves_read(program, range(len(program.jaxpr.outvars)), count)
    while more := _leaves_read(programs.step, needed, count) - needed:
        needed |= more
    return set(range(count)) - needed


def _leaves_read(program: core.ClosedJaxpr, outputs: Iterable[int], count: int) -> set[int]:
    """Those that these outputs need, where the state's `count` leaves are the last inputs."""
    jaxpr = program.jaxpr
    needed = {id(jaxpr.outvars[place]) for place in outputs}
    for eqn in reversed(jaxpr.eqns):
        if _is_always_read(eqn) or not needed.isdisjoint(map(id, eqn.outvars)):
            needed.update(map(id, eqn.invars))
    leaves = jaxpr.invars[len(jaxpr.invars) - count :]
    return {number for number, leaf in enumerate(leaves) if id(leaf) in needed}


def _is_always_read(eqn: core.JaxprEqn) -> bool:
    inner = (one for body in core.jaxprs_in_params(eqn.params) for one in equations(body))
    return any(one.primitive.name.startswith(_ALWAYS_READ) for one in (eqn, *inner))
