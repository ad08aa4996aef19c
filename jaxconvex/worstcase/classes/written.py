"""A start or a condition that the user wrote in JAX, read as a sum of values and inner products."""

import collections
import dataclasses
import functools
import itertools
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import export

from jaxconvex.claims.defined import Evaluation
from jaxconvex.core import arguments
from jaxconvex.core.control import standard_modes
from jaxconvex.worstcase.classes.points import STAR, Part, Points, Triple
from jaxconvex.worstcase.combinations import ROUNDING, Obstacle
from jaxconvex.worstcase.reading.coordinates import Coordinates
from jaxconvex.worstcase.reading.interpreter import Interpreter
from jaxconvex.worstcase.reading.values import Algebraic, Sort, form_of
from jaxconvex.worstcase.reading.watching import watching, where
from jaxconvex.worstcase.sdp.forms import AtMost, Form, Multiples, Row, row, value, vector
from jaxconvex.worstcase.sdp.notation import PLAIN
from jaxconvex.worstcase.sdp.numbers import fraction

_POWERS = {"x": 0, "f": 1, "g": 1}
"""The power of a parabola's curvature with which each part of a point grows."""


@dataclasses.dataclass(frozen=True)
class Written:
    """What was read of a function of points. It holds no code.

    Attributes:
        data: From `Form.to_data`, in names such as "p.x" and "star.f".
    """

    data: tuple[Any, ...]

    @classmethod
    def of(cls, role: str, given: Any, points: tuple[str, ...]) -> "Written":
        """Raises `ValueError`, with the line, unless it is linear in values and inner products."""
        if isinstance(given, Written) and given.points <= set(points):
            return given
        if not (callable(given) and arguments.takes(given, len(points))):
            raise TypeError(f"{role} must be a function of ({', '.join(points)}), got {given!r}")
        try:
            form = _read(role, given, points)
        except Obstacle as obstacle:
            raise ValueError(f"{role} cannot be read: {obstacle}") from None
        if not _is_unmoved(form, points):
            raise ValueError(
                f"{role} changes when the problem is shifted: write differences, such as "
                "p.x - star.x and p.f - star.f"
            )
        return cls(form.changed(float).to_data(float))

    @classmethod
    def from_data(cls, data: Any) -> "Written":
        """From its `data`, as JSON gives that back."""
        return cls(Form.from_data(data, float).to_data(float))

    @functools.cached_property
    def form(self) -> Form:
        """With its numbers as fractions."""
        return Form.from_data(self.data, fraction)

    def uses(self, suffix: str) -> bool:
        """Whether one of its names ends like this."""
        return any(name.endswith(suffix) for name in self.form.names)

    @property
    def points(self) -> set[str]:
        """Those of p, q and star that it reads."""
        return {name.partition(".")[0] for name in self.form.names}

    def sizes(self) -> dict[int, float]:
        """On a parabola, about how large its terms are that hold each power of the curvature."""

        def terms(multiples: Multiples) -> list[tuple[int, float]]:
            own = (item for item in multiples.items() if not item[0].startswith("star"))
            return [(_POWERS[name[-1]], abs(float(c))) for name, c in own]

        sizes: dict[int, float] = collections.defaultdict(float)
        for power, size in terms(self.form.values):
            sizes[power] += size
        for factor, left, right in self.form.products:
            for (i, u), (j, v) in itertools.product(terms(left), terms(right)):
                sizes[i + j] += abs(float(factor)) * u * v
        return sizes

    @functools.cached_property
    def curvature(self) -> float | None:
        """That at which its terms are about as large as each other, if they differ in that way."""
        sizes = self.sizes()
        if len(sizes) < 2:
            return None
        low, high = min(sizes), max(sizes)
        return (sizes[low] / sizes[high]) ** (1 / (high - low))

    def at(self, **points: Any) -> Any:
        """Its value, where each point has an x, a g and an f."""
        return _value(self.form, points)

    @functools.cached_property
    def floats(self) -> Form:
        """With its numbers as they were read."""
        return Form.from_data(self.data, float)

    def in_floats(self, **points: Any) -> Any:
        """`at` points that are made of arrays."""
        return _value(self.floats, points)

    def __repr__(self) -> str:
        return f"<{self}>"

    def __str__(self) -> str:
        return str(self.form.read(PLAIN.meaning))


def _value(form: Form, points: dict[str, Any]) -> Any:
    def meaning(name: Any) -> Any:
        if not isinstance(name, str):
            return name
        point, field = name.split(".")
        return getattr(points[point], field)

    return form.read(meaning)


def _read(role: str, function: Callable[..., Any], points: tuple[str, ...]) -> Form:
    (size,) = export.symbolic_shape("d")
    with jax.enable_x64(), standard_modes(), watching():
        weights = jax.ShapeDtypeStruct((size,), jnp.float64)
        like = Evaluation(x=weights, f=jax.ShapeDtypeStruct((), jnp.float64), g=weights)
        try:
            program, result = jax.make_jaxpr(function, return_shape=True)(*[like] * len(points))
        except Exception as error:
            cause = str(error).strip().partition("\n")[0][:120] or repr(error)
            line = where(reversed(list(traceback.walk_tb(error.__traceback__))))
            raise Obstacle(f"it raises an error in an unknown dimension{line} ({cause})") from None
    arguments.one_number(role, result)
    if result.dtype == bool:
        raise TypeError(
            f"{role} must return a number, not a comparison: a condition's is at least 0, as in "
            "a - b for a >= b, and a start's is at most 1"
        )
    given = [
        Evaluation(
            x=Algebraic.filled(vector(f"{point}.x"), Sort.VECTOR, axes=1),
            f=Algebraic.filled(value(f"{point}.f"), Sort.FORM),
            g=Algebraic.filled(vector(f"{point}.g"), Sort.VECTOR, axes=1),
        )
        for point in points
    ]
    interpreter = Interpreter(Coordinates([weights]), reads_forms=True)
    (output,) = interpreter.run(program, [part for point in given for part in point])
    form = form_of(output, float)
    if not form.changed(float).names:
        raise Obstacle("it depends on none of its points")
    return form


def _is_unmoved(form: Form, points: tuple[str, ...]) -> bool:
    """Whether it is the same when every point, or every value, moves alike.

    Each change is compared with its own terms, since other terms may be in other units.
    """

    def changes(form: Form) -> list[float]:
        return [*form.derivative({f"{p}.x": 1 for p in points}).values(), sum(form.values.values())]

    form = form.changed(float)
    pairs = zip(changes(form), changes(form.changed(abs)), strict=True)
    return all(abs(change) <= ROUNDING * size for change, size in pairs)


@dataclasses.dataclass(frozen=True)
class UsersConditions(Part):
    """Each is at least 0 for all points p and q."""

    conditions: tuple[Written, ...]
    with_minimiser: bool

    assumption = "Any points {p} and {q} meet the user's conditions, as they are stated below."

    def rows(self, points: Points) -> Iterator[Row]:
        known = [STAR, *points.triples] if self.with_minimiser else points.triples
        for number, written in enumerate(self.conditions, 1):
            condition = _as_condition(written, number)
            if {"p", "q"} <= written.points:
                pairs = list(itertools.permutations(known, 2))
            else:
                pairs = [(a, a) for a in known]
            yield from (row(condition, p, q, STAR) for p, q in pairs if (p, q) != (STAR, STAR))


def _as_condition(written: Written, number: int) -> Callable[..., AtMost]:
    def condition(p: Triple, q: Triple, star: Triple) -> AtMost:
        return AtMost(0, written.at(p=p, q=q, star=star))

    condition.__name__ = f"condition{number}"
    condition.__doc__ = f"The user's condition {number}."
    return condition
