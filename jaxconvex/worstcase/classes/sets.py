"""What is added to the mean loss f: nothing, a domain, or a convex penalty h."""

import dataclasses
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np

from jaxconvex.worstcase.classes.points import (
    FEASIBLE_STAR,
    STAR,
    Feasible,
    Part,
    Points,
    Shift,
    Step,
    Triple,
)
from jaxconvex.worstcase.combinations import GRADIENT, POINT, Obstacle
from jaxconvex.worstcase.sdp.forms import AtMost, Form, Row, row, value


def optimal_on_set(u: Feasible, star: Triple) -> AtMost:
    """At the minimiser, no direction into the domain leads down."""
    return AtMost(0, star.g @ (u.x - star.x))


def projection(p: Step, u: Feasible) -> AtMost:
    """A projection makes an obtuse angle with every point of the set."""
    return AtMost((p.y - p.x) @ (u.x - p.x), 0)


def optimal(u: Feasible, star: Triple, least: Feasible) -> AtMost:
    """At the minimiser, minus the gradient of f is a subgradient of h."""
    return AtMost(least.h, u.h + star.g @ (u.x - star.x))


def proximal_step(p: Step, u: Feasible) -> AtMost:
    """The move of a proximal step, over its size, is a subgradient of h at its result."""
    return AtMost((p.y - p.x) @ (u.x - p.x), p.size * (u.h - p.h))


def linear_minimiser(p: Step, u: Feasible) -> AtMost:
    """No point of the domain lies farther against the direction than its linear minimiser."""
    return AtMost(p.y @ (p.x - u.x), 0)


def shifted_minimiser(p: Step, u: Feasible) -> AtMost:
    """The same, where h is linear on the domain and the direction has lost its size times h."""
    return AtMost(p.y @ (p.x - u.x), p.size * (u.h - p.h))


@dataclasses.dataclass(frozen=True)
class Composite(Part):
    """The second term of the risk.

    Attributes:
        bounds_given: Whether something bounds h at the points that the run begins with.
        keeps_gradients: Whether no other part has changed the gradients, to simplify a proof.
        is_level: Whether the gradient of f at the minimiser is 0.
        has_values: Whether its rows hold values of h.
    """

    bounds_given: bool = False
    keeps_gradients: bool = True
    is_level: ClassVar[bool]
    has_values: ClassVar[bool] = False

    def with_given(self) -> Self:
        """With rows on h at those points too."""
        return dataclasses.replace(self, bounds_given=True)

    def excess(self, points: Points, point: np.ndarray, *, is_added: bool = True) -> Form:
        """The risk at a point that was asked about, less the least. See `penalty`."""
        risk = points.mean_at(point).f + self.penalty(points, point, is_added=is_added)
        return risk - value(STAR.f)

    def penalty(self, points: Points, point: np.ndarray, *, is_added: bool) -> Form:
        """h at a point, less h*. If it `is_added` to what is bounded, any larger form will do."""
        return Form.of(0)

    def check_gradient_norm(self) -> None:
        """Raise `Obstacle` unless the gradients in its rows are those of the problem's own f."""

    def check_formula(self, points: Points, formula: Form) -> None:
        """Raise `Obstacle` unless an ending's formula is the same in the problem's own f."""


def _against_others(condition: Any, steps: list[Step], known: list[Feasible]) -> Iterator[Row]:
    for step in steps:
        yield from (row(condition, step, u) for u in (FEASIBLE_STAR, *known) if u.x != step.x)


class Unconstrained(Composite):
    assumption = "It is least at {x*}."
    is_level = True

    def rows(self, points: Points) -> Iterator[Row]:
        return iter(())


class Domain(Composite):
    assumption = "On a closed convex domain, which holds the start, it is least at {x*}."
    is_level = False

    def rows(self, points: Points) -> Iterator[Row]:
        known = [*points.given, *points.results]
        for u in known:
            yield row(optimal_on_set, u, STAR)
        yield from _against_others(projection, points.steps, known)
        yield from _against_others(linear_minimiser, points.vertices, known)


class Penalised(Composite):
    assumption = "The risk is {f} plus a convex function {h}, and is least at {x*}."
    is_level = False
    has_values = True

    def known(self, points: Points) -> list[Feasible]:
        """Where h has a value that a proof can use."""
        return [*points.given, *points.results] if self.bounds_given else points.results

    def steps(self, points: Points) -> list[Step]:
        """Each as a proximal step of h."""
        return points.steps

    def rows(self, points: Points) -> Iterator[Row]:
        known = self.known(points)
        for u in known:
            yield row(optimal, u, STAR, FEASIBLE_STAR)
        yield from _against_others(proximal_step, self.steps(points), known)

    def penalty(self, points: Points, point: np.ndarray, *, is_added: bool) -> Form:
        """By Jensen's inequality, where the point is a mean of those at which h is known."""
        members = self.known(points)
        if not is_added:  # A state has only an upper bound on h at each of its points.
            members = points.results if points.run.carried else [*points.given, *points.results]
        known = {u.x: u.h for u in members}
        weights = points.combination(point).multiples
        is_mean = points.run.is_mixture(point) and weights.keys() <= known.keys()
        if not is_mean or (len(weights) > 1 and not is_added):
            raise Obstacle(
                "the answer is no mean of projections or proximal steps, and nothing else "
                "bounds its risk in this class"
            )
        return Form([], {known[name]: w for name, w in weights.items()}) - value(FEASIBLE_STAR.h)


class SmoothComposite(Penalised):
    """With a smooth f, the gradient at the minimiser may be of any size, so no proof can bound it.

    That linear function is therefore moved from f into h. The run is unchanged if each point lies
    as far against the gradients as its proximal step is long, which moves it back.
    """

    is_level = True
    reduction = (
        "Move the linear function with slope {g*} from {f} into {h}. That keeps their sum and "
        "every point at which a gradient is taken, and the proximal steps keep their results, "
        "since the size of each is the total of its gradient steps."
    )

    def steps(self, points: Points) -> list[Step]:
        run = points.run
        answers = (answer for ending in run.endings for answer in ending.answers)
        asked = [*(query.point for query in run.queries), *answers]
        if not all(run.adds_up_to(0, GRADIENT, point) for point in asked):
            raise Obstacle(
                "a point follows the gradient with no projection, and the class does not bound "
                "that gradient at the minimiser, so the worst case is infinite"
            )
        for step in points.steps:
            if step.size and not run.adds_up_to(-step.size, GRADIENT, points.defined[step.y]):
                raise Obstacle(
                    "a proximal step differs in size from its gradient step, so the worst case "
                    "grows with the gradient at the minimiser"
                )
        # A projection is a proximal step of any size, and h is now linear on the domain.
        return [step._replace(size=-_gradient_total(points, step)) for step in points.steps]

    def vertices(self, points: Points) -> list[Step]:
        """Each with the multiple of h that its direction has lost."""
        return [step._replace(size=_gradient_total(points, step)) for step in points.vertices]

    def rows(self, points: Points) -> Iterator[Row]:
        yield from super().rows(points)
        yield from _against_others(shifted_minimiser, self.vertices(points), self.known(points))

    def shifts(self, points: Points) -> list[Shift]:
        moves: dict[str, Any] = {triple.x: 0 for triple in points.triples}
        moves |= {step.y: -step.size for step in self.steps(points)}
        moves |= {step.y: step.size for step in self.vertices(points)}
        amounts = {points.unknowns[i]: x for i, x in points.run.shifts(GRADIENT).items()}
        return [Shift("moving a linear function from f into h", amounts, moves)]

    def check_gradient_norm(self) -> None:
        raise Obstacle("the class does not bound the gradient at the minimiser")

    def check_formula(self, points: Points, formula: Form) -> None:
        run = points.run
        vectors = Form(formula.products, {}).names
        uses_gradients = any(run.kinds[index] != POINT for index in vectors)
        if uses_gradients and not self.keeps_gradients:
            raise Obstacle("the quantity holds gradients, of which little is known on a domain")
        if not run.is_unmoved(formula, run.shifts(GRADIENT)):
            self.check_gradient_norm()


def _gradient_total(points: Points, step: Step) -> Any:
    source = points.defined[step.y]
    return (
        0 if points.run.adds_up_to(0, GRADIENT, source) else points.run.on(GRADIENT, source).sum()
    )
