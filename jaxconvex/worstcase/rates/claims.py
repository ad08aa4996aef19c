"""The three claims that make a bound for every T, and their exact check.

With V a potential, and for every t >= 1,

    V(1) <= C q        V(t + 1) <= q V(t)        weight(t) quantity(t) <= V(t) + allowance(t)

give quantity(T) <= (C q^T + allowance(T)) / weight(T). Each claim is a weighted sum of the class's
inequalities and of squares, whose coefficients are rational functions of t.
"""

import collections
import copy
import dataclasses
import math
from collections.abc import Hashable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from jaxconvex.worstcase.classes.estimation import EARLIER, Estimation
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.classes.metrics import in_names
from jaxconvex.worstcase.classes.points import STAR
from jaxconvex.worstcase.classes.starts import near_start
from jaxconvex.worstcase.combinations import POINT, Ending, Obstacle
from jaxconvex.worstcase.proofs.check import NoProof, Squares
from jaxconvex.worstcase.proofs.theorem import checked
from jaxconvex.worstcase.rates.induction import Induction, probed
from jaxconvex.worstcase.sdp.forms import Form, Number, Vector, value, vector
from jaxconvex.worstcase.sdp.numbers import simplest_near
from jaxconvex.worstcase.sdp.quotients import at, step_number

CONSTANT = 1
"""The key of a form's constant among its `entries`."""

Entries = dict[Hashable, Number]


class Argument(NamedTuple):
    """For one claim: a weight for each row in use, and the squares that their sum leaves."""

    weights: dict[str, Number]
    squares: Squares


@dataclasses.dataclass(frozen=True)
class Lyapunov:
    """A potential, the numbers in the three claims, and the evidence for each claim in turn.

    Attributes:
        potential: In the names of the run `last`.
    """

    potential: Form
    factor: Fraction
    constant: Fraction
    weight: Number
    allowance: Number
    evidence: Sequence[Argument] = ()


def class_of(induction: Induction, family: ProblemClass) -> ProblemClass:
    """That of the three runs.

    If they take a step size as 1, then lengths and values are in units of it. That keeps the
    gradients, so only the constants that bound those still hold. B is put in afterwards.
    """
    if induction.size is None:
        has_minimisers = induction.step.linear_minimisers and family.is_bounded
        diameter = min(family.D, 2 * family.B) if has_minimisers else family.D
        return dataclasses.replace(family, D=diameter)
    if not (family.is_lipschitz and family.convex and math.inf > family.B):
        raise Obstacle("a step size that depends on the horizon is covered only with B and rho")
    kept = {name: getattr(family, name) for name in ("sigma", "n", "sigma_star", "penalty")}
    return ProblemClass(
        B=family.rho,
        rho=family.rho,
        constrained=family.constrained,
        bounded=False,
        everywhere=family.holds_off_domain,
        **kept,
    )


class Claims:
    """The rows of the three runs. Raises `ValueError` unless those fit together as an induction.

    Attributes:
        vectors, values: The names that a potential may use.
    """

    def __init__(self, induction: Induction, family: ProblemClass, quantity: str) -> None:
        self.induction, self.quantity = induction, quantity
        self.family = class_of(induction, family)
        tallied = quantity if induction.has_tally else None
        self.first = checked(induction.first, self.family, tallied, simplest_near)
        self.step = checked(induction.step, self.family, tallied, simplest_near)
        self.last = checked(induction.last, self.family, quantity, simplest_near)
        self._check_fit()

        points = self.last.points
        self._of_state = points.unknowns[: induction.arguments]
        self._at_minimiser = [name for name in self.last.unknowns if name.startswith(STAR.g)]
        self.vectors = self._of_state + self._at_minimiser
        self._losses = [points.query_of(probe.gradient)[1].f for probe in induction.probes]
        self._members = points.given if self.last.composite.has_values else []
        self.values = self._losses + [member.h for member in self._members]
        self.values += [EARLIER] if induction.has_tally else []

    @property
    def all(self) -> tuple[Estimation, Estimation, Estimation]:
        return self.first, self.step, self.last

    def _check_fit(self) -> None:
        first, step, last, _ = induction = self.induction
        count, probes = induction.arguments, induction.probes
        beginnings = [(run.kinds[:count], run.carried, run.losses) for run in (step, last)]
        asked = [
            [(tuple(q.point[:count]), *q[1:]) for q in r.queries[: len(probes)]]
            for r in (step, last)
        ]
        is_whole = len(last.carried) + len(probes) == count and first.losses == last.losses
        if beginnings[0] != beginnings[1] or asked[0] != asked[1] or not is_whole or first.carried:
            raise ValueError("the runs do not begin with the same state")
        if any(ending.remembers for ending in first.endings):
            raise ValueError("the first run has no earlier steps")
        for claim, t in ((self.first, 1), (self.step, step_number() + 1)):
            for ending in claim.points.run.endings:
                self._check_state(claim, ending, t)

    def _check_state(self, claim: Estimation, ending: Ending, t: Number) -> None:
        """That what an ending hands on is a state like the one that `last` begins with."""
        run, last = claim.points.run, self.induction.last
        for kind, totals, row in zip(last.kinds, last.carried, ending.state, strict=False):
            moves_alike = all(run.adds_up_to(at(x, t), name, row) for name, x in totals.items())
            is_member = kind != POINT or not self.family.is_composite or run.is_mixture(row)
            if not (moves_alike and is_member):
                raise ValueError("a step does not keep the form of its state")
        for probe in self.induction.probes:
            (gradient,) = np.flatnonzero(ending.state[probe.gradient] != 0).tolist()
            query, _ = claim.points.query_of(gradient)
            is_there = np.array_equal(query.point, probed(probe, ending.state, t))
            if not (
                is_there
                and query.loss == probe.loss
                and ending.state[probe.gradient][gradient] == 1
            ):
                raise ValueError("a step does not ask where its potential does")

    def arguments(self, claim: Estimation, ending: Ending) -> dict[str, Vector | Form]:
        """What each name of a potential stands for after a step, in that step's own names."""
        points = claim.points
        found: dict[str, Vector | Form] = {name: vector(name) for name in self._at_minimiser}
        found |= zip(self._of_state, map(points.combination, ending.state), strict=True)
        for name, probe in zip(self._losses, self.induction.probes, strict=True):
            (gradient,) = np.flatnonzero(ending.state[probe.gradient] != 0).tolist()
            found[name] = value(points.query_of(gradient)[1].f)
        for member in self._members:
            row = ending.state[self._of_state.index(member.x)]
            found[member.h] = claim.composite.penalty(points, row, is_added=True)
        if self.induction.has_tally:
            found[EARLIER] = claim.least_of[id(ending)]
        return found

    def after(self, claim: Estimation, potential: Form, t: Number) -> Form:
        """The expectation of a potential at the end of `first` or `step`, after t steps."""
        then = potential.changed(lambda number: at(number, t))
        total = Form.of(0)
        for ending in claim.points.run.endings:
            meanings = self.arguments(claim, ending)
            own = then.read(lambda name, meanings=meanings: meanings.get(name, name))  # type: ignore[misc]
            total = total + ending.chance * Form.of(own)
        return total

    def users(self, formula: Form) -> Form:
        """A potential that was read from the user's code, in the names of `last`."""
        named = in_names(formula, self.last.points, self.last.composite)
        return named.changed(lambda number: number, lambda x: None if x in self.last.zeros else x)

    def goals(self, found: Lyapunov) -> list[Form]:
        """For each claim, the form that must be at most 0."""
        potential = found.potential
        if not potential.names <= {*self.vectors, *self.values}:
            raise NoProof("the potential is not a function of the state")
        return [
            self.after(self.first, potential, 1) - found.constant * found.factor,
            self.after(self.step, potential, step_number() + 1) - found.factor * potential,
            found.weight * self.last.objective - potential - found.allowance,
        ]

    def check(self, found: Lyapunov) -> None:
        """Raise `NoProof` unless all three claims follow from their evidence."""
        if not (found.weight > 0 and found.factor > 0):
            raise NoProof("the weight or the factor is not positive")
        for claim, goal, evidence in zip(self.all, self.goals(found), found.evidence, strict=True):
            _check_claim(claim, goal, evidence)

    def with_goals(self, found: Lyapunov) -> list[Estimation]:
        """Each claim as an estimation problem whose objective is at most 0."""
        claims = list(map(copy.copy, self.all))
        for claim, goal in zip(claims, self.goals(found), strict=True):
            claim.objective = goal
        return claims

    @property
    def start_row(self) -> str:
        """The key of the one row of the first claim that holds B, where lengths are rescaled."""
        (key,) = (key for key, row in self.first.rows.items() if row.condition is near_start)
        return key


def entries(claim: Estimation, form: Form) -> Entries:
    """A form's coefficients: on each pair i <= j of the unknown vectors, each value, and 1."""
    found: Entries = collections.defaultdict(int, form.values)  # type: ignore[arg-type]
    found[CONSTANT] += form.constant
    for factor, *names in form.products:
        left, right = (_on_unknowns(claim, multiples) for multiples in names)
        for i, a in left.items():
            scaled = factor * a
            for j, b in right.items():
                found[min(i, j), max(i, j)] += scaled * b
    return {key: coefficient for key, coefficient in found.items() if coefficient}


def _on_unknowns(claim: Estimation, multiples: Mapping[str, Number]) -> dict[int, Number]:
    total: dict[int, Number] = collections.defaultdict(int)
    for name, multiple in multiples.items():
        for index, coefficient in enumerate(claim.basis[name]):
            if coefficient:
                total[index] += multiple * coefficient
    return {index: coefficient for index, coefficient in total.items() if coefficient}


def _check_claim(claim: Estimation, goal: Form, evidence: Argument) -> None:
    """The weighted rows, less the goal and the squares, must leave a constant of at least 0."""
    total = -Form.of(goal.read(claim.meaning))
    for key, weight in evidence.weights.items():
        if key not in claim.rows:
            raise NoProof(f"the class has no inequality {key}")
        form, is_equation = claim.slack(claim.rows[key])
        if not (is_equation or weight >= 0):
            raise NoProof(f"the inequality {key} has a negative weight")
        total = total + weight * form
    for factor, line in zip(evidence.squares.factors, evidence.squares.lines, strict=True):
        if not factor >= 0:
            raise NoProof("a square has a negative factor")
        root = Vector(dict(zip(claim.unknowns, line, strict=True)))
        total = total - factor * (root @ root)
    left = entries(claim, total)
    if not left.pop(CONSTANT, 0) >= 0 or left:
        raise NoProof("they do not leave a sum of squares")
