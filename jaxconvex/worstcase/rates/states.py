"""What a method's state is after t steps, in closed form and in as few unknown vectors as will do.

It is guessed from the first steps. `induction.py` proves it, and withdraws what it cannot.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import sympy

from jaxconvex.worstcase.combinations import CARRIED, POINT, Combinations, Obstacle
from jaxconvex.worstcase.rates import guessing
from jaxconvex.worstcase.rates.exact import (
    STEPS,
    ExactReader,
    ReadsHorizon,
    as_formula,
    as_quotient,
)
from jaxconvex.worstcase.rates.guessing import History
from jaxconvex.worstcase.rates.signs import Expr
from jaxconvex.worstcase.reading.algebra import each
from jaxconvex.worstcase.reading.values import Algebraic, Fixed, Sort, Value, is_a
from jaxconvex.worstcase.sdp.forms import Multiples, Number, Vector
from jaxconvex.worstcase.sdp.quotients import at
from jaxconvex.worstcase.tracing.choosing import BestPoint, LeastLoss

PAST = frozenset([("past", 1)])
"""Stands among the places of a least loss for all those of the earlier steps."""

UNNEEDED = "a part of the method's state was left out, since nothing seemed to read it"

_NO_CLOSED_FORM = "a number or a weight in the method's state is not a rational function of t"

Entry = tuple[int, tuple[int, ...]]
"""The number of a leaf of the state, and an index into it."""


class Refuted(Exception):
    """A guess does not carry over to the next step, and has been withdrawn."""


@dataclasses.dataclass
class Doubts:
    """The guesses that have been withdrawn.

    Attributes:
        leaves: Why nothing is known of each of these.
        free: Vectors that are not the combination of others that they seemed.
        outside: Points that do not stay means of points of the domain.
    """

    leaves: dict[int, str] = dataclasses.field(default_factory=dict)
    free: set[Entry] = dataclasses.field(default_factory=set)
    outside: set[Entry] = dataclasses.field(default_factory=set)


class _Kept(NamedTuple):
    """One vector of the state, as the first steps show it.

    Attributes:
        scale: What it is multiplied by, to be a length in the recorder's run.
        totals: By kind, as functions of t.
    """

    entry: Entry
    scale: Expr
    history: History
    totals: dict[str, Number]
    is_member: bool


class ClosedForm:
    """The state after t steps, for every t >= 1.

    Args:
        states: After each of the first steps, which `reader` has taken.
        kinds: Those of whose totals a proof must keep count.

    Attributes:
        start: A run that has the unknown vectors of this state, and nothing else yet.
    """

    def __init__(
        self, reader: ExactReader, states: list[list[Value]], kinds: Sequence[str], doubts: Doubts
    ) -> None:
        self._reader, self._kinds, self._doubts = reader, kinds, doubts
        self._vectors: list[_Kept] = []
        self._leaves = [self._leaf(i, values) for i, values in enumerate(zip(*states, strict=True))]
        self._basis: list[_Kept] = []
        self._shares: dict[Entry, list[Number]] = {}
        for kept in sorted(
            self._vectors, key=lambda one: (not one.is_member, not one.totals[POINT])
        ):
            self._place(kept)
        if not (self._basis and self._basis[0].totals[POINT] > 0):
            raise Obstacle(next(iter(self._reasons()), "the method's state holds no point"))
        self._from_basis, self._to_basis = zip(
            *map(self._change, range(len(self._basis))), strict=True
        )
        self.start = Combinations(
            kinds=[self._kind(place) for place in range(len(self._basis))],
            carried=[self._totals(row) for row in self._from_basis],
            batch=reader.recorder.run.batch,
            losses=reader.recorder.run.losses,
            is_exact=True,
        )

    def _reasons(self) -> Iterator[str]:
        blocked = (leaf for leaf in self._leaves if type(leaf) is Obstacle)
        return (str(leaf) for leaf in blocked if str(leaf) != UNNEEDED)

    # Guessing

    def _leaf(self, number: int, values: Sequence[Value]) -> Value:
        last = values[-1]
        if number in self._doubts.leaves:
            return Obstacle(self._doubts.leaves[number])
        if isinstance(last, LeastLoss):
            return LeastLoss(str(last), frozenset([PAST]))
        if isinstance(last, BestPoint):
            return BestPoint(str(last), frozenset([PAST]), PAST)
        if isinstance(last, Obstacle | Fixed):
            return last
        try:
            if last.sort != Sort.VECTOR:
                return Algebraic(self._closed_numbers(values), Sort.NUMBER)
            indices = np.ndindex(last.entries.shape)
            self._vectors += [self._kept((number, index), values) for index in indices]
        except Obstacle as obstacle:
            return Obstacle(str(obstacle))
        return last

    def _closed_numbers(self, values: Sequence[Any]) -> np.ndarray:
        def closed(*terms: Expr) -> Expr:
            if len(set(terms)) == 1:
                return terms[0]
            found = guessing.closed_form(list(map(self._reader.recorded, terms)))
            if found is None:
                raise Obstacle(_NO_CLOSED_FORM)
            return as_formula(found)

        if not all(is_a(Sort.NUMBER, value) for value in values):
            raise Obstacle(_NO_CLOSED_FORM)
        return each(closed, *(value.entries for value in values))

    def _kept(self, entry: Entry, values: Sequence[Value]) -> _Kept:
        reader, recorder = self._reader, self._reader.recorder
        try:
            scale = sympy.S.One
            history = [recorder.vector(_row(reader, x, entry, scale)) for x in values]
        except ReadsHorizon:
            scale = reader.size
            history = [recorder.vector(_row(reader, x, entry, scale)) for x in values]
        run = recorder.run
        totals: dict[str, Any] = {}
        for kind in self._kinds:
            totals[kind] = guessing.closed_form([run.on(kind, term).sum() for term in history])
            if totals[kind] is None:
                raise Obstacle(_NO_CLOSED_FORM)
        is_member = totals[POINT] > 0 and all(map(run.is_mixture, history))
        is_member &= recorder.family.is_composite and entry not in self._doubts.outside
        return _Kept(entry, scale, history, totals, is_member)

    def _place(self, kept: _Kept) -> None:
        """Among the basis, or as a combination of it."""
        others = [one.history for one in self._basis]
        is_free = kept.entry in self._doubts.free
        shares = None if is_free else guessing.combination(kept.history, others)
        if shares is None:
            shares = [*[0] * len(others), 1]
            self._basis.append(kept)
        self._shares[kept.entry] = shares

    def _kind(self, place: int) -> str:
        is_first = place == 0 and not self._reader.recorder.family.is_composite
        return POINT if is_first or self._basis[place].is_member else CARRIED

    def _change(self, place: int) -> tuple[Multiples, Multiples]:
        """An unknown in terms of the basis, and that vector of the basis in terms of the unknowns.

        A point of the domain stays one. Of another point, its difference from the first is kept.
        """
        kept, first = self._basis[place], self._basis[0]
        weight = kept.totals[POINT]
        if place == 0 or kept.is_member:
            return {place: Fraction(1) / weight}, {place: weight}
        unit = weight if weight > 0 else self._unit(kept)
        inverse = Fraction(1) / unit
        return {place: inverse, 0: -inverse * weight / first.totals[POINT]}, {
            place: unit,
            0: weight,
        }

    def _unit(self, kept: _Kept) -> Fraction:
        """What makes it a length: 1, or the class's curvature if it is more like a gradient."""
        family, run = self._reader.recorder.family, self._reader.recorder.run
        sizes = np.abs(np.array(kept.history, float)) @ family.units_of(run.kinds)
        misses = np.abs(np.log((sizes.max() or 1) / np.array([family.length, family.slope])))
        curvature = as_quotient(self._reader.number(family.slope / family.length))
        return curvature if misses[1] < misses[0] else Fraction(1)

    def _totals(self, row: Multiples) -> dict[str, Number]:
        return {
            kind: sum(c * self._basis[place].totals[kind] for place, c in row.items())
            for kind in self._kinds
        }

    def combination(self, terms: Sequence[Multiples]) -> Multiples | None:
        """A vector that the first steps show to be a combination of the state, in its unknowns."""
        history = list(map(self._reader.recorder.vector, terms))
        seen = [kept.history[: len(history)] for kept in self._basis]
        shares = guessing.combination(history, seen)
        return None if shares is None else self._in_unknowns(shares)

    def _in_unknowns(self, shares: Sequence[Number]) -> Multiples:
        return _sum(zip(shares, self._to_basis, strict=False))

    # Using and proving it

    def leaves(self) -> list[Value]:
        """After t steps, in the unknowns of `start`."""
        leaves = list(self._leaves)
        for number in {kept.entry[0] for kept in self._vectors}:
            entries = np.empty(leaves[number].entries.shape, object)  # type: ignore[union-attr]
            leaves[number] = Algebraic(entries, Sort.VECTOR)
        for kept in self._vectors:
            number, index = kept.entry
            multiples = self._in_unknowns(self._shares[kept.entry]).items()
            vector = Vector({i: as_formula(c) / kept.scale for i, c in multiples})
            leaves[number].entries[index] = vector  # type: ignore[union-attr]
        return leaves

    def unknowns_of(self, reader: ExactReader, state: list[Value], t: Number) -> list[Multiples]:
        """What the unknowns are in a state after t steps. Raises `Refuted` if it is unlike."""
        for number, (leaf, value) in enumerate(zip(self._leaves, state, strict=True)):
            if not _fits(leaf, reader.exact(value), t):
                self._withdraw(number, value)
        rows = {}
        for kept in self._vectors:
            try:
                rows[kept.entry] = _row(
                    reader, reader.exact(state[kept.entry[0]]), kept.entry, kept.scale
                )
                dense = reader.recorder.vector(rows[kept.entry])
            except Obstacle as obstacle:
                self._withdraw(kept.entry[0], obstacle)
            run = reader.recorder.run
            if not all(run.adds_up_to(at(x, t), kind, dense) for kind, x in kept.totals.items()):
                self._withdraw(kept.entry[0], None)
            if kept.is_member and not run.is_mixture(dense):
                self._doubts.outside.add(kept.entry)
                raise Refuted
        basis = [rows[kept.entry] for kept in self._basis]
        for entry, shares in self._shares.items():
            combined = [(at(share, t), row) for share, row in zip(shares, basis, strict=False)]
            if _sum([*combined, (-1, rows[entry])]):
                self._doubts.free.add(entry)
                raise Refuted
        return [_sum((at(c, t), basis[i]) for i, c in row.items()) for row in self._from_basis]

    def best_places(self, state: list[Value]) -> frozenset[Any]:
        """Those among which a later state has chosen, which must be the same for each leaf."""
        pairs = enumerate(zip(self._leaves, state, strict=True))
        chosen = [(i, x) for i, (leaf, x) in pairs if isinstance(leaf, LeastLoss | BestPoint)]
        if len({x.places for _, x in chosen}) > 1:  # type: ignore[union-attr]
            self._withdraw(*chosen[0])
        if len({id(x.choice) for _, x in chosen if isinstance(x, BestPoint)}) > 1:
            self._withdraw(*chosen[-1])
        return chosen[0][1].places  # type: ignore[union-attr]

    def _withdraw(self, number: int, found: Any) -> None:
        self._doubts.leaves[number] = str(found) if isinstance(found, Obstacle) else _NO_CLOSED_FORM
        raise Refuted


def _row(reader: ExactReader, value: Any, entry: Entry, scale: Expr) -> Multiples:
    """One vector of a leaf, as the recorder takes it. A leaf of zeros is one of zero vectors."""
    _, index = entry
    if is_a(Sort.VECTOR, value):
        return reader.coefficients(scale * value.entries[index])
    if is_a(Sort.NUMBER, value) and not any(value.entries.flat):
        return {}
    raise Obstacle(str(value) if isinstance(value, Obstacle) else _NO_CLOSED_FORM)


def _sum(terms: Any) -> Multiples:
    total = Vector({})
    for factor, multiples in terms:
        total = total + factor * Vector(multiples)
    return {index: c for index, c in total.multiples.items() if c}


def _fits(leaf: Value, value: Value, t: Number) -> bool:
    """Whether a leaf that holds no vectors is what its closed form says."""
    if isinstance(leaf, LeastLoss | BestPoint):
        return type(value) is type(leaf)
    if isinstance(leaf, Fixed):
        return isinstance(value, Fixed) and leaf.as_run.tobytes() == value.as_run.tobytes()
    if not (isinstance(leaf, Algebraic) and leaf.sort == Sort.NUMBER):
        return True
    if not (isinstance(value, Algebraic) and value.sort == Sort.NUMBER):
        return False
    later = as_formula(t)
    misses = each(lambda old, new: old.subs(STEPS, later) - new, leaf.entries, value.entries)
    return all(miss == 0 or sympy.cancel(miss) == 0 for miss in misses.flat)
