"""What is added to the mean loss f: nothing, a domain, or a convex penalty h."""

from collections.abc import Iterator
from typing import Any, ClassVar

from jaxconvex.worstcase.classes.points import (
    FEASIBLE_STAR,
    STAR,
    Feasible,
    Part,
    Points,
    Step,
    Triple,
)
from jaxconvex.worstcase.combinations import GRADIENT, Obstacle
from jaxconvex.worstcase.sdp.forms import AtMost, Row, row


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


class Composite(Part):
    """The second term of the risk.

    Attributes:
        is_level: Whether the gradient of f at the minimiser is 0.
    """

    is_level: ClassVar[bool]

    reduction: ClassVar[str] = ""
    """What a proof takes without loss of generality, beyond a choice of origin."""

    def shares(self, points: Points) -> list[tuple[Feasible, Any]]:
        """Points and weights, whose weighted penalties add up to at least that of the answer."""
        return []

    def check_gradient_norm(self) -> None:
        """Raise `Obstacle` unless the gradients in its rows are those of the problem's own f."""


class Unconstrained(Composite):
    assumption = "It is least at {x*}."
    is_level = True

    def rows(self, points: Points) -> Iterator[Row]:
        return iter(())


class Domain(Composite):
    assumption = "On a closed convex domain, which holds the start, it is least at {x*}."
    is_level = False

    def rows(self, points: Points) -> Iterator[Row]:
        known = [points.start, *points.results]
        for u in known:
            yield row(optimal_on_set, u, STAR)
        for step in points.steps:
            others = (u for u in (FEASIBLE_STAR, *known) if u.x != step.x)
            yield from (row(projection, step, u) for u in others)


class Penalised(Composite):
    assumption = "The risk is {f} plus a convex function {h}, and is least at {x*}."
    is_level = False

    def known(self, points: Points) -> list[Feasible]:
        """Where h has a value that a proof can use. Nothing bounds the one at the start."""
        return points.results

    def steps(self, points: Points) -> list[Step]:
        """Each as a proximal step of h."""
        return points.steps

    def rows(self, points: Points) -> Iterator[Row]:
        known = self.known(points)
        for u in known:
            yield row(optimal, u, STAR, FEASIBLE_STAR)
        for step in self.steps(points):
            others = (u for u in (FEASIBLE_STAR, *known) if u.x != step.x)
            yield from (row(proximal_step, step, u) for u in others)

    def shares(self, points: Points) -> list[tuple[Feasible, Any]]:
        """By Jensen's inequality, where the answer is a mean of such points."""
        run, known = points.run, {u.x: u for u in self.known(points)}
        pairs = zip(points.unknowns, run.answer, strict=True)
        weights = {name: weight for name, weight in pairs if weight}
        if not (run.is_mixture(run.answer) and weights.keys() <= known.keys()):
            raise Obstacle(
                "the answer is no mean of projections or proximal steps, and nothing else "
                "bounds its risk in this class"
            )
        return [(known[name], weight) for name, weight in weights.items()]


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
        if not all(run.adds_up_to(0, GRADIENT, query.point) for query in run.queries):
            raise Obstacle(
                "a point follows the gradient with no projection, and the class does not bound "
                "that gradient at the minimiser, so the worst case is infinite"
            )
        steps = []
        for step in points.steps:
            source = points.defined[step.y]
            if step.size and not run.adds_up_to(-step.size, GRADIENT, source):
                raise Obstacle(
                    "a proximal step differs in size from its gradient step, so the worst case "
                    "grows with the gradient at the minimiser"
                )
            # A projection is a proximal step of any size, and h is now linear on the domain.
            is_still = run.adds_up_to(0, GRADIENT, source)
            steps.append(step._replace(size=0 if is_still else -run.on(GRADIENT, source).sum()))
        return steps

    def check_gradient_norm(self) -> None:
        raise Obstacle("the class does not bound the gradient at the minimiser")
