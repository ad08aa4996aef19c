"""Opening proofs of format 2, whose weights were known only by their position."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.classes.points import Points
from jaxconvex.worstcase.combinations import Combinations, Ending


class Cached:
    """Takes the place of the program that such a pickle holds, which is built again."""

    def __new__(cls, *_: Any) -> "Cached":
        return super().__new__(cls)


def fields_of_format_2(state: dict[str, Any]) -> dict[str, Any]:
    """Those of a `Proof`, from its pickled state."""
    fields = dict(vars(state["run"]))
    ending = Ending(Fraction(1), (fields.pop("answer"),))
    run = Combinations([ending], proximal_steps=fields.pop("moves"), **fields)
    kept = {name: state[name] for name in ("family", "quantity", "weights")}
    return kept | {"run": run, "keys": tuple(_keys(run, state["family"]))}


def data_of_version_1(data: dict[str, Any], family: ProblemClass) -> dict[str, Any]:
    """What `to_dict` would give today."""
    run = dict(data["run"])
    run["proximal_steps"] = run.pop("moves")
    run["endings"] = [Ending(Fraction(1), (run.pop("answer"),))]
    keys = _keys(Combinations.from_dict(run), family)
    return {"run": run, "weights": dict(zip(keys, data["weights"], strict=True))}


def _keys(run: Combinations, family: ProblemClass) -> Iterator[str]:
    """The rows, in the order that they had."""
    points = Points(run)
    is_composite = family.constrained or family.penalty
    has_slope = is_composite and family.is_lipschitz
    yield from _of_loss(points, family, has_slope)

    for draw in points.draws:
        if family.is_lipschitz:
            yield f"lipschitz_draw({draw.e})"
        if "sigma" in family.constants():
            yield f"variance({draw.e})"
        for earlier in points.unknowns[: points.unknowns.index(draw.e)]:
            yield f"unbiased({draw.e}, {earlier})"
        if has_slope:
            yield f"unbiased({draw.e}, g*)"

    start, results = points.start.x, [step.x for step in points.steps]
    if "B" in family.constants():
        near = ["x*", *results] if family.is_bounded else ["x*"]
        yield from (f"near_start({point}, {start})" for point in near)

    if is_composite and (family.penalty or not has_slope):
        yield from (f"optimal({u}, x*, x*)" for u in results)
        yield from (f"proximal_step({p}, {u})" for p in results for u in ["x*", *results] if u != p)
    elif is_composite:
        known = [start, *results]
        yield from (f"optimal_on_set({u}, x*)" for u in known)
        yield from (f"projection({p}, {u})" for p in results for u in ["x*", *known] if u != p)


def _of_loss(points: Points, family: ProblemClass, has_slope: bool) -> Iterator[str]:
    conditions = ["strongly_convex" if family.mu else "convex"]
    if family.is_smooth and family.holds_off_domain:
        conditions = [f"smooth_{conditions[0]}"]
    elif family.is_smooth:
        conditions += ["under_parabola", "lipschitz_gradient"]
    names = ["x*", *(triple.x for triple in points.triples)]
    for a in names:
        if family.is_lipschitz and (a != "x*" or has_slope):
            yield f"lipschitz({a})"
        yield from (f"{name}({a}, {b})" for b in names if b != a for name in conditions)
