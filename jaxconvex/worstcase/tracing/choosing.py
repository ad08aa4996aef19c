"""Reading a step that keeps the best of its points, which is all that a loss's value may be for.

Each value here is an `Obstacle` too, so any other use of it ends the proof.
"""

from collections.abc import Callable, Hashable
from typing import Any

from jax.extend import core

from jaxconvex.worstcase.combinations import Obstacle
from jaxconvex.worstcase.reading.values import Sort, Value, is_a

Places = frozenset[Hashable]


class LeastLoss(Obstacle):
    """The least value of the loss at some points."""

    def __init__(self, reason: str, places: Places) -> None:
        super().__init__(reason)
        self.places = places


class IsLower(Obstacle):
    """True only if the least loss at `yes` is at most that at `no`, and false only if at least."""

    def __init__(self, reason: str, yes: Places, no: Places) -> None:
        super().__init__(reason)
        self.yes, self.no = yes, no


class BestPoint(Obstacle):
    """A leaf of the one among some points that has the least loss, as chosen by `choice`."""

    def __init__(self, reason: str, places: Places, choice: Any) -> None:
        super().__init__(reason)
        self.places, self.choice = places, choice


def chosen_by_loss(
    eqn: core.JaxprEqn, values: list[Any], place_of: Callable[[Any], Hashable]
) -> Value | None:
    """The equation's result, if it is a part of such a choice.

    Args:
        place_of: From a `Vector` to what stands for it in `Places`.
    """
    name, first = eqn.primitive.name, values[0] if values else None
    if not isinstance(first, LeastLoss | IsLower | BestPoint):
        return None
    source, result = eqn.invars[0].aval, eqn.outvars[0].aval
    if name == "convert_element_type" and source.dtype == result.dtype:  # type: ignore[attr-defined]
        return first
    if name == "broadcast_in_dim" and isinstance(first, IsLower):
        return first
    if len(values) == 2 and all(isinstance(value, LeastLoss) for value in values):
        left, right = (value.places for value in values)
        if name == "min":
            return LeastLoss(str(first), left | right)
        if name in ("lt", "le", "gt", "ge"):
            return IsLower(str(first), *((left, right) if name[0] == "l" else (right, left)))
    if name == "select_n" and isinstance(first, IsLower):
        return _selected(first, values[1], values[2], place_of)
    return None


def _selected(
    which: IsLower, no: Any, yes: Any, place_of: Callable[[Any], Hashable]
) -> Value | None:
    def places(case: Any) -> Places | None:
        if is_a(Sort.VECTOR, case) and case.entries.size == 1:
            return frozenset([place_of(case.entries.item())])
        return case.places if isinstance(case, BestPoint) else None

    both = which.yes | which.no
    if isinstance(yes, LeastLoss) and isinstance(no, LeastLoss):
        is_lower = (yes.places, no.places) == (which.yes, which.no)
        return LeastLoss(str(which), both) if is_lower else None
    is_best = (places(yes), places(no)) == (which.yes, which.no)
    return BestPoint(str(which), both, which) if is_best else None
