"""What every problem of a class satisfies at the points of a run (performance estimation).

The minimiser is the origin, with value 0. In a smooth class with a domain or a penalty, the
gradient there may be of any size, so no proof could bound it. That much is therefore moved from the
loss into the penalty or the domain's indicator, which leaves their sum, and each proximal step, as
they were.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxconvex.worstcase.combinations import GRADIENT, POINT, ROUNDING, Combinations, unit
from jaxconvex.worstcase.family import ProblemClass
from jaxconvex.worstcase.program import Product, Program, Row
from jaxconvex.worstcase.tracing.watching import Obstacle

EXCESS, DISTANCE, GRADIENT_NORM = "excess risk", "squared distance", "squared gradient"


class Triple(NamedTuple):
    """A point, the loss's gradient there, and the number of its value; None for the minimiser."""

    name: str
    x: np.ndarray
    g: np.ndarray
    f: int | None


class Member(NamedTuple):
    """A point of the domain, and the number of the penalty's value there, if it has one."""

    name: str
    x: np.ndarray
    h: int | None


class Inequalities:
    """The rows of the program for one run.

    Args:
        steepest: For an instance, a limit on the gradient at the minimiser. None asks for a proof.
    """

    def __init__(
        self, run: Combinations, family: ProblemClass, quantity: str, steepest: float | None = None
    ) -> None:
        self.run, self.family, self.quantity, self.steepest = run, family, quantity, steepest
        is_composite = (family.constrained and not run.kept_inside) or family.penalty
        self.is_tilted = is_composite and not family.is_lipschitz and steepest is None
        has_slope = is_composite and not self.is_tilted
        self.size = len(run.kinds) + has_slope
        self.zero = np.zeros(self.size)
        self.star = Triple("x*", self.zero, self._unit(-1) if has_slope else self.zero, None)
        self.triples = [
            Triple(
                self._name(query.point, i), self._padded(query.point), self._unit(query.gradient), i
            )
            for i, query in enumerate(run.queries)
        ]
        self.has_values = family.penalty or self.is_tilted
        self.members = [
            Member(
                f"p{i + 1}",
                self._unit(move.result),
                len(self.triples) + i if self.has_values else None,
            )
            for i, move in enumerate(run.moves)
        ]
        self.is_composite = is_composite
        # A proof cannot use the penalty's value at the start, which nothing bounds.
        counts_start = family.penalty and steepest is not None
        self.start = Member(
            "x1", self._unit(0), len(self.triples) + len(self.members) if counts_start else None
        )
        self.count = len(self.triples) + self.has_values * len(self.members) + counts_start

    def _unit(self, index: int) -> np.ndarray:
        return unit(index % self.size, self.size)

    def _padded(self, vector: np.ndarray) -> np.ndarray:
        return np.pad(vector, (0, self.size - len(vector)))

    def _name(self, point: np.ndarray, index: int) -> str:
        return "answer" if index and np.array_equal(point, self.run.answer) else f"x{index + 1}"

    @property
    def at_answer(self) -> Triple:
        answer = self._padded(self.run.answer)
        return next(triple for triple in self.triples[::-1] if np.array_equal(triple.x, answer))

    def push(self, index: int) -> np.ndarray:
        """From the result of a projection or a proximal step back to its source."""
        return self._padded(self.run.moves[index].source) - self.members[index].x

    def program(self) -> Program:
        family = self.family
        if self.is_tilted and any(self._pull(query.point) for query in self.run.queries):
            raise Obstacle(
                "a point follows the gradient with no projection, and the class does not bound "
                "that gradient at the minimiser, so the worst case is infinite"
            )
        rows = [self._objective(), *self._of_loss(), *self._of_draws(), *self._of_distances()]
        rows += self._of_moves() if self.is_composite else []
        is_point = [kind == POINT for kind in self.run.kinds] + [False]
        units = np.where(is_point[: self.size], family._length, family._slope)
        return Program.of(rows, units, np.full(self.count, family._length * family._slope))

    def _pull(self, vector: np.ndarray) -> float:
        """How far a vector moves against the minimiser's gradient, which all gradients share."""
        weights = self.run.on(GRADIENT, vector)
        return 0.0 if abs(weights.sum()) <= ROUNDING * np.abs(weights).sum() else -weights.sum()

    def _objective(self) -> Row:
        answer = self.at_answer
        if self.quantity == DISTANCE:
            return Row(DISTANCE, [_square(1, answer.x)], {})
        if self.quantity == GRADIENT_NORM and self.is_tilted:
            raise Obstacle("the class does not bound the gradient at the minimiser")
        if self.quantity == GRADIENT_NORM:
            return Row(GRADIENT_NORM, [_square(1, answer.g)], {})
        numbers = _numbers((answer.f, 1))
        if self.has_values:  # By Jensen's inequality, where the answer is a mean of members.
            has_start = answer.x[0] != 0
            if not self.run.is_mixture(self.run.answer) or (has_start and self.start.h is None):
                raise Obstacle(
                    "the answer is no mean of projections or proximal steps, and nothing else "
                    "bounds its risk in this class"
                )
            numbers |= _numbers(
                *((m.h, float(answer.x @ m.x)) for m in (self.start, *self.members))
            )
        return Row(EXCESS, [], numbers)

    def _of_loss(self) -> Iterator[Row]:
        family, triples = self.family, [self.star, *self.triples]
        for a in triples:
            if family.is_lipschitz and a.g.any():
                yield Row(f"|g({a.name})| <= rho", [_square(1, a.g)], {}, family.rho**2)
            for b in triples:
                if a is not b:
                    yield from self._between(a, b)
        if self.steepest is None:
            return
        if self.star.g.any():
            yield Row("the minimiser's gradient", [_square(1, self.star.g)], {}, self.steepest**2)
        if family.is_lipschitz and family.mu:  # Each piece must keep to rho all over the domain.
            for a in triples:
                for x in (self.zero, self.start.x, *(member.x for member in self.members)):
                    slope = a.g + family.mu * (x - a.x)
                    yield Row("rho on the domain", [_square(1, slope)], {}, family.rho**2)

    def _between(self, a: Triple, b: Triple) -> Iterator[Row]:
        """f(a) lies above the tangent at b, by as much as smoothness and strong convexity force."""
        family = self.family
        beta, mu = family.beta, family.mu
        move, turn = a.x - b.x, a.g - b.g
        name = f"f({a.name}) is above the tangent at {b.name}"
        tangent, values = (1.0, b.g, move), _numbers((b.f, 1), (a.f, -1))
        if family.is_smooth and (family._holds_off_domain or self.steepest is not None):
            curved = [_square(mu / (2 * (1 - mu / beta)), move - turn / beta)] if mu else []
            yield Row(name, [tangent, _square(1 / (2 * beta), turn), *curved], values)
            return
        curved = [_square(mu / 2, move)] if mu else []
        yield Row(name, [tangent, *curved], values, slack=family._length * family._slope)
        if family.is_smooth:  # On a set that is not the whole space, only these weaker two hold.
            under = [(-1.0, b.g, move), _square(-beta / 2, move)]
            name = f"f({a.name}) is under the parabola at {b.name}"
            yield Row(name, under, _numbers((b.f, -1), (a.f, 1)))
            name = f"g is beta-Lipschitz from {b.name} to {a.name}"
            yield Row(name, [_square(1, turn), _square(-(beta**2), move)], {})

    def _of_draws(self) -> Iterator[Row]:
        family, batch, names = self.family, self.run.batch, self._unknowns()
        for t, (mean, noise) in enumerate(self.run.noises, 1):
            g, e = self._unit(mean), self._unit(noise)
            if family.is_lipschitz:
                squares = [_square(1, g), _square(batch, e)]
                yield Row(f"draw {t} has norm at most rho", squares, {}, family.rho**2)
            if family.sigma < math.inf:
                name = f"draw {t} has variance at most sigma^2"
                yield Row(name, [_square(batch, e)], {}, family.sigma**2)
            for earlier in [*range(noise), *range(len(self.run.kinds), self.size)]:
                name = f"noise {t} is uncorrelated with {names[earlier]}"
                yield Row(name, [(1.0, e, self._unit(earlier))], {}, exact=True)

    def _unknowns(self) -> dict[int, str]:
        """The name of each unknown vector."""
        run = self.run
        names = {self.size - 1: "g(x*)", 0: "x1"}  # The last is renamed below if x* has no slope.
        for query, triple in zip(run.queries, self.triples, strict=True):
            names[query.gradient] = f"g({triple.name})"
        names |= {move.result: u.name for move, u in zip(run.moves, self.members, strict=True)}
        return names | {noise: f"noise {t}" for t, (_, noise) in enumerate(run.noises, 1)}

    def _of_distances(self) -> Iterator[Row]:
        family, start = self.family, self.start.x
        if math.inf == family.B:
            return
        yield Row("|x1 - x*| <= B", [_square(1, start)], {}, family.B**2)
        if family._is_bounded:
            inside = [Member("a point", self._padded(x), None) for x in self.run.kept_inside]
            for u in (*self.members, *inside):
                yield Row(f"|{u.name} - x1| <= B", [_square(1, u.x - start)], {}, family.B**2)

    def _of_moves(self) -> Iterator[Row]:
        """Each move's push is a subgradient of step * h, for the penalty or the indicator h."""
        knows_start = self.start.h is not None or not self.has_values
        known = [self.start] * knows_start + self.members
        for u in known:
            name = f"x* is optimal against {u.name}"
            yield Row(name, [(-1.0, self.star.g, u.x)], _numbers((u.h, -1)))
        if self.start.h is not None:
            most = (self.steepest or 0) * self.family._length
            yield Row("the penalty at the start", [], {self.start.h: 1.0}, most)
        for index, (move, result) in enumerate(zip(self.run.moves, self.members, strict=True)):
            step = move.step
            if self.is_tilted and not step:
                step = self._pull(move.source)
            elif self.is_tilted and not math.isclose(step, self._pull(move.source), rel_tol=1e-9):
                raise Obstacle(
                    "a proximal step differs in size from its gradient step, so the worst case "
                    "grows with the gradient at the minimiser"
                )
            push = self.push(index)
            for u in (Member("x*", self.zero, None), *known):
                if u is not result:
                    name = f"{result.name} is the {'proximal step' if move.step else 'projection'}"
                    values = _numbers((result.h, step), (u.h, -step))
                    yield Row(f"{name}, against {u.name}", [(1.0, push, u.x - result.x)], values)


def _square(factor: float, vector: np.ndarray) -> Product:
    return float(factor), vector, vector


def _numbers(*terms: tuple[int | None, float]) -> dict[int, float]:
    """A value that has no number is 0."""
    return {index: factor for index, factor in terms if index is not None and factor}
