"""The coordinates in which a claim is given to the solver. Any would do for the exact check."""

import copy
from collections.abc import Hashable, Sequence
from fractions import Fraction

import numpy as np

from jaxconvex.worstcase.classes.estimation import Estimation
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.combinations import CARRIED, POINT
from jaxconvex.worstcase.proofs.check import matrix
from jaxconvex.worstcase.rates.claims import CONSTANT, Entries, entries
from jaxconvex.worstcase.sdp.forms import Form, Number, square
from jaxconvex.worstcase.sdp.numbers import simplest_near
from jaxconvex.worstcase.sdp.quotients import as_fraction


class NaturalUnknowns:
    """New unknown vectors and values, which are all near 1.

    Args:
        less_parabola: Whether to take mu / 2 * norm(x)^2 out of the loss, and each proximal step
            as its move. What is left does not depend on beta / mu, however near 1 or large that is.
            The run's coefficients must not depend on t.
    """

    def __init__(self, claim: Estimation, family: ProblemClass, *, less_parabola: bool) -> None:
        length, slope = simplest_near(family.length), simplest_near(family.slope)
        if family.slope == family.beta * family.length:  # Exactly, so that a step of 1 / beta is 1.
            slope = claim.constants["beta"] * length
        sizes = [length if kind in (POINT, CARRIED) else slope for kind in claim.kinds]
        self._mu = claim.constants["mu"] if less_parabola else 0
        if less_parabola:
            slope = (claim.constants["beta"] - self._mu) * length
        self._value_size = length * slope
        self._points = {triple.f: triple.x for triple in claim.points.triples}

        # Row i is the old unknown i, in the new ones.
        change = np.diag(np.array(sizes, object))
        run = claim.points.run
        made = {query.gradient: (self._mu * query.point, slope) for query in run.queries}
        made |= {step.result: (step.source, length) for step in run.proximal_steps}
        for index, (known, size) in sorted(made.items()) if less_parabola else ():
            change[index] = known @ change[: len(known)]
            change[index, index] = size
        self._claim = copy.copy(claim)
        self._claim.basis = {name: row @ change for name, row in claim.basis.items()}
        inverse = matrix(change.tolist()).inv().tolist()
        self._back = np.array([list(map(as_fraction, row)) for row in inverse])

    @property
    def count(self) -> int:
        return len(self._back)

    def entries(self, form: Form) -> Entries:
        """Those of a form whose names have been given their meanings."""
        for name, factor in form.values.items() if self._mu else ():
            if name in self._points:
                form = form + factor * self._mu / 2 * square(
                    self._claim.meaning(self._points[name])
                )

        def size(key: Hashable) -> Fraction:
            return Fraction(1) if isinstance(key, tuple) or key == CONSTANT else self._value_size

        return {key: size(key) * c for key, c in entries(self._claim, form).items()}

    def in_old(self, line: Sequence[Number]) -> list[Number]:
        """A combination of the new unknowns, as one of the claim's own."""
        return list(np.array(line, object) @ self._back)
