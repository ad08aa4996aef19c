"""A problem that stands for a whole class. Its oracle calls stay in a jaxpr as marked equations."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core
from jax.interpreters import ad, batching

from jaxconvex.core.struct import static
from jaxconvex.core.trees import PyTree, floating
from jaxconvex.core.units import marked
from jaxconvex.maths import sets
from jaxconvex.maths.penalties import Penalty
from jaxconvex.methods.oracle import Oracle
from jaxconvex.problems.constants import LossConstants
from jaxconvex.problems.draws import Drawn
from jaxconvex.problems.problem import Problem
from jaxconvex.problems.sources import Source
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.combinations import Obstacle
from jaxconvex.worstcase.reading.watching import Guarded

Constant = Callable[[str], Any]
"""From the name of one of `Constants` to its value, with or without units."""


def _primitive(name: str, results: Callable[..., Sequence[Any]]) -> core.Primitive:
    """Its arguments begin with the leaves of a point. Under `vmap` it takes one at a time."""
    primitive = core.Primitive(name)
    primitive.multiple_results = True
    primitive.def_abstract_eval(
        lambda *given, **_: [aval.update(weak_type=False) for aval in results(*given)]
    )

    def one_by_one(given: Sequence[Array], axes: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        pairs = list(zip(given, axes, strict=True))
        count = next(x.shape[axis] for x, axis in pairs if axis is not None)
        answers = []
        for i in range(count):
            one = [x if axis is None else lax.index_in_dim(x, i, axis, False) for x, axis in pairs]
            answers.append(primitive.bind(*one, **params))
        stacked = [jnp.stack(parts) for parts in zip(*answers, strict=True)]
        return stacked, [0] * len(stacked)

    batching.primitive_batchers[primitive] = one_by_one
    return primitive


def _loss_and_gradient(*given: Any) -> list[Any]:
    point = [leaf for leaf in given if jnp.issubdtype(leaf.dtype, jnp.floating)]
    return [point[0].update(shape=()), *point]


query_p = _primitive("oracle_query", _loss_and_gradient)
"""From a point to the loss and its gradient.

Its parameters say whether that is on `drawn` rows, whether it `has_rows` as a last argument, and
whether the point `may_be_iterate`, as it may if the oracle itself is asked for a gradient.
"""

rows_p = _primitive("oracle_rows", lambda like: [like])
"""The indices of a step's rows, given any that are as many."""

key_p = _primitive("oracle_key", lambda like: [like])

lmo_p = _primitive("oracle_lmo", lambda *direction: direction)

star_p = _primitive("oracle_star", lambda x: [x, x.update(shape=()), x])
"""From any flat vector to the minimiser, the least risk and the gradient there."""

project_p = _primitive("oracle_project", lambda *point: point)

prox_p = _primitive("oracle_prox", lambda *given: given[:-1])
"""From a point and a step size to the proximal step."""

penalty_p = _primitive("oracle_penalty", lambda *point: [point[0].update(shape=())])

unprojected_p = _primitive("oracle_w0", lambda *point: point)
"""From the start to the w0 of which it is the projection."""


def _query_jvp(primals: Any, tangents: Any, **params: bool) -> tuple[list[Any], list[Any]]:
    """A step may take its gradient as the derivative of `oracle.value`, but no second one."""
    value, *gradient = query_p.bind(*primals, **params)
    moves = list(map(ad.instantiate_zeros, tangents[: len(gradient)]))
    change = sum(jnp.sum(g * move) for g, move in zip(gradient, moves, strict=True))
    return [value, *gradient], [change, *(jnp.nan * move for move in moves)]


ad.primitive_jvps[query_p] = _query_jvp


def _on_leaves(primitive: core.Primitive, w: PyTree, *rest: Any) -> PyTree:
    leaves, structure = jax.tree.flatten(w)
    return jax.tree.unflatten(structure, primitive.bind(*leaves, *rest))


def a_draw(family: ProblemClass, batch: int) -> Drawn:
    """What a step of a method that draws is given."""
    if not family.n:
        return Drawn(jnp.zeros(1, jnp.int32))
    return Drawn(*rows_p.bind(np.zeros(batch, np.int32)))


class AnyLoss(Source):
    """Any loss of the class. With `one_row`, it is a single function, so all rows are the same.

    Attributes:
        count: The number of its rows, if the class has one.
    """

    one_row: bool = static()
    count: int | None = static(default=None)

    @property
    def loss(self) -> Any:
        return self.pointwise

    def pointwise(self, w: PyTree, z: PyTree) -> Array:
        return self.value_and_grad(w)[0]

    def mean_loss(self, w: PyTree, drawn: Drawn | None = None) -> Array:
        return self.asked(w, drawn)[0]

    def value_and_grad(
        self, w: PyTree, drawn: Drawn | None = None, domain: Any = None, **_: Any
    ) -> tuple[Array, PyTree]:
        return self.asked(w, drawn)

    def asked(
        self, w: PyTree, drawn: Drawn | None, *, may_be_iterate: bool = False
    ) -> tuple[Array, PyTree]:
        """The loss and its gradient, by `query_p`."""
        leaves, structure = jax.tree.flatten(jax.tree.map(floating, w))
        rows = [drawn.items] if drawn and self.count else []
        value, *gradient = query_p.bind(
            *leaves,
            *rows,
            drawn=drawn is not None,
            has_rows=bool(rows),
            may_be_iterate=may_be_iterate,
        )
        return value, jax.tree.unflatten(structure, gradient)

    @property
    def size(self) -> int:
        self._refuse_rows()
        return self.count or 0

    @property
    def is_random(self) -> bool:
        return bool(self.count)

    def rows_of(self, drawn: Drawn | None) -> Array:
        if not self.size:
            return super().rows_of(drawn)
        return jnp.arange(self.size, dtype=jnp.int32) if drawn is None else drawn.items

    def at_rows(self, rows: Array) -> Drawn | None:
        return Drawn(rows) if self.size else None

    def _refuse_rows(self) -> None:
        if not (self.one_row or self.count):
            raise Obstacle(_ROWS)


_ROWS = "the method asks about single rows, or their number, and the class has no n"


class AnyDomain(Guarded, sets.ConvexSet):
    """Any closed convex set."""

    title: ClassVar[str] = "problem.domain"
    known: ClassVar[frozenset[str]] = frozenset({"project"})

    def project(self, w: PyTree) -> PyTree:
        return _on_leaves(project_p, w)

    def _project(self, x: Array) -> Array:
        return self.project(x)

    def _support(self, v: Array) -> NoReturn:
        raise Obstacle("the method asks about the domain's shape")

    def _farthest(self, x: Array) -> NoReturn:
        raise Obstacle("the method asks about the domain's shape")


class AnyPenalty(Penalty):
    """Any convex penalty."""

    def __call__(self, w: PyTree) -> Array:
        return penalty_p.bind(*jax.tree.leaves(w))[0]

    def _value(self, x: Array) -> Array:
        return self(x)

    def _prox(self, x: PyTree, step: Any) -> PyTree:
        return _on_leaves(prox_p, x, jnp.asarray(step))

    def prox_before_projection(self, domain: sets.ConvexSet, w: PyTree, step: Any) -> PyTree:
        return self._prox(w, step)


def _constant(name: str) -> Any:
    return property(lambda self: marked(self.constant(name)))


class StandIn(Guarded, Problem):
    """Every problem of a class at once. It knows what they all share, and nothing else."""

    title: ClassVar[str] = "problem"
    known: ClassVar[frozenset[str]] = frozenset(
        {"lipschitz", "smoothness", "risk_smoothness", "strong_convexity", "distance", "radius"}
        | {"start", "w0", "domain", "penalised", "value_and_grad", "__class__"}
        | {"diameter", "size", "weights"}  # Each of these gives its own reason.
    )

    first: PyTree
    family: ProblemClass = static()
    constant: Constant = static()

    @classmethod
    def of(cls, family: ProblemClass, start: PyTree, constant: Constant) -> "StandIn":
        kind = cls if family.penalty else _StandInWithoutPenalty
        return kind(
            source=AnyLoss(one_row=False, count=family.n),
            w0=_on_leaves(unprojected_p, start) if family.constrained else start,
            domain=AnyDomain() if family.constrained else sets.Whole(),
            penalty=AnyPenalty() if family.penalty else None,
            constraints=(),
            constants=LossConstants(),
            first=start,
            family=family,
            constant=constant,
        )

    lipschitz = _constant("rho")
    smoothness = _constant("beta")
    risk_smoothness = _constant("risk_smoothness")
    strong_convexity = _constant("mu")

    @property
    def start(self) -> PyTree:
        return self.first

    @property
    def radius(self) -> Array:
        if not self.family.constrained:
            return jnp.asarray(math.inf)
        if not self.family.bounded:
            raise Obstacle("the method asks for the domain's radius, which the class leaves open")
        return self.distance

    @property
    def distance(self) -> Array:
        distance = self.constant("B")
        if math.inf == self.family.B:
            raise Obstacle("the method asks for B, which the class leaves open")
        return marked(distance)

    @property
    def diameter(self) -> Array:
        diameter = self.constant("D")
        if math.inf == self.family.D:
            raise Obstacle("the method asks for the domain's diameter, which the class leaves open")
        return marked(diameter)

    @property
    def size(self) -> int:
        self.constant("n")
        return self.source.size

    @property
    def weights(self) -> None:
        """The rows of a class that has any count alike."""
        self.size  # noqa: B018

    @property
    def largest_entry(self) -> NoReturn:
        raise Obstacle("the method asks for G, which the class leaves open")


class _StandInWithoutPenalty(StandIn):
    """Where a penalty is allowed, some members still have None."""

    known: ClassVar[frozenset[str]] = StandIn.known | {"penalty"}


class AnyOracle(Guarded, Oracle):
    """The oracle of a `StandIn`. It has no key if it was made to stand for another step's."""

    title: ClassVar[str] = "oracle"
    known: ClassVar[frozenset[str]] = frozenset(
        {"problem", "t", "horizon", "params", "__class__", "_replace"}
        | {"value_and_grad", "value", "grad", "full_grad", "project", "prox", "penalised"}
        | {"key", "rows", "grads", "row_grad", "lmo"}
    )

    has_key: bool = static(default=True)

    def _replace(self, **changes: Any) -> Self:
        if changes.keys() & {"t", "seed"}:
            changes["has_key"] = False
        return super()._replace(**changes)

    def _ask(self, w: PyTree, drawn: Drawn | None) -> tuple[Array, PyTree]:
        return self.problem.source.asked(w, drawn, may_be_iterate=True)  # type: ignore[attr-defined]

    @property
    def key(self) -> Array:
        if not self.has_key:
            raise Obstacle("the method takes the key of another step, or of another run")
        return key_p.bind(jax.random.key(0))[0]

    @property
    def rows(self) -> Array:
        self.problem.size  # noqa: B018
        return super().rows

    def value(self, w: PyTree) -> Array:
        return self.problem.source.mean_loss(w, self.drawn)

    def grads(self, w: PyTree) -> PyTree:
        return jax.vmap(lambda row: self.row_grad(w, row))(self.rows)

    def lmo(self, g: PyTree) -> PyTree:
        return _on_leaves(lmo_p, g)
