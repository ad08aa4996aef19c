"""A problem that stands for a whole class. Its oracle calls stay in a jaxpr as marked equations."""

import math
from collections.abc import Callable
from typing import Any, NoReturn

import jax.numpy as jnp
from jax import Array
from jax.extend import core
from jax.interpreters import ad

from jaxconvex.core.struct import static
from jaxconvex.core.trees import PyTree
from jaxconvex.maths import sets
from jaxconvex.maths.penalties import Penalty
from jaxconvex.problems.constants import LossConstants
from jaxconvex.problems.draws import Drawn
from jaxconvex.problems.problem import Problem
from jaxconvex.problems.sources import Source
from jaxconvex.worstcase.family import ProblemClass


class Obstacle(Exception):
    """No proof can be had. The message is a clause that says why."""


def _like_first(x: Any, *_: Any, **__: Any) -> Any:
    return x.update(weak_type=False)


query_p = core.Primitive("oracle_query")
"""From a point to the loss and its gradient. The parameter `drawn` says if it is a step's draw."""
query_p.multiple_results = True
query_p.def_abstract_eval(lambda x, drawn: (_like_first(x.update(shape=())), _like_first(x)))


def _query_jvp(primals: Any, tangents: Any, *, drawn: bool) -> tuple[list[Any], list[Any]]:
    """A step may take its gradient as the derivative of `oracle.value`, but no second one."""
    value, grad = query_p.bind(*primals, drawn=drawn)
    return [value, grad], [jnp.sum(grad * tangents[0]), jnp.nan * tangents[0]]


ad.primitive_jvps[query_p] = _query_jvp

project_p = core.Primitive("oracle_project")
project_p.def_abstract_eval(_like_first)

prox_p = core.Primitive("oracle_prox")
prox_p.def_abstract_eval(_like_first)

penalty_p = core.Primitive("oracle_penalty")
penalty_p.def_abstract_eval(lambda x: _like_first(x.update(shape=())))


def a_draw() -> Drawn:
    """What a step of a method that draws is given."""
    return Drawn(jnp.zeros(1, jnp.int32))


class AnyLoss(Source):
    """Any loss of the class. With `one_row`, it is a single function, so all rows are the same."""

    one_row: bool = static()

    @property
    def loss(self) -> Any:
        return self.pointwise

    def pointwise(self, w: Array, z: PyTree) -> Array:
        return self.value_and_grad(w)[0]

    def mean_loss(self, w: Array, drawn: Drawn | None = None) -> Array:
        return self.value_and_grad(w, drawn)[0]

    def value_and_grad(
        self, w: Array, drawn: Drawn | None = None, domain: Any = None, **_: Any
    ) -> tuple[Array, Array]:
        value, grad = query_p.bind(w, drawn=drawn is not None)
        return value, grad

    @property
    def size(self) -> int:
        self._refuse_rows()
        return 0

    def rows_of(self, drawn: Drawn | None) -> Array:
        self._refuse_rows()
        return super().rows_of(drawn)

    def _refuse_rows(self) -> None:
        if not self.one_row:
            raise Obstacle("the method asks about single rows, or their number")


class AnyDomain(sets.ConvexSet):
    """Any closed convex set."""

    def project(self, w: PyTree) -> PyTree:
        return self._project(w)

    def _project(self, x: Array) -> Array:
        return project_p.bind(x)

    def _support(self, v: Array) -> NoReturn:
        raise Obstacle("the method asks for a linear minimiser (lmo)")

    def _farthest(self, x: Array) -> NoReturn:
        raise Obstacle("the method asks about the domain's shape")


class AnyPenalty(Penalty):
    """Any convex penalty."""

    def _value(self, x: Array) -> Array:
        return penalty_p.bind(x)

    def _prox(self, x: Array, step: Any) -> Array:
        return prox_p.bind(x, jnp.asarray(step))

    def _before(self, domain: sets.ConvexSet, w: PyTree, step: Any) -> PyTree:
        return self._prox(w, step)


class StandIn(Problem):
    """Every problem of a class at once. It knows what they all share, and nothing else.

    Attributes:
        on_read: Called with "beta", "risk_beta" or "mu" when a method reads that constant.
    """

    family: ProblemClass = static()
    on_read: Callable[[str], None] = static()

    @classmethod
    def of(cls, family: ProblemClass, w0: Any, on_read: Callable[[str], None]) -> "StandIn":
        return cls(
            source=AnyLoss(one_row=False),
            w0=w0,
            domain=AnyDomain() if family.constrained else sets.Whole(),
            penalty=AnyPenalty() if family.penalty else None,
            constraints=(),
            constants=constants_of(family),
            family=family,
            on_read=on_read,
        )

    @property
    def smoothness(self) -> float:
        self.on_read("beta")
        return self.family.beta

    @property
    def risk_smoothness(self) -> float:
        self.on_read("risk_beta")
        return self.family.beta

    @property
    def strong_convexity(self) -> float:
        self.on_read("mu")
        return self.family.mu

    @property
    def start(self) -> PyTree:
        return self.w0

    @property
    def radius(self) -> Array:
        family = self.family
        if family.constrained and not family._is_bounded:
            raise Obstacle("the method asks for the domain's radius, which the class leaves open")
        return jnp.asarray(family.B if family.constrained else math.inf)

    @property
    def distance(self) -> Array:
        return jnp.asarray(self.family.B)

    @property
    def diameter(self) -> NoReturn:
        raise Obstacle("the method asks for the domain's diameter, which the class leaves open")

    @property
    def largest_entry(self) -> NoReturn:
        raise Obstacle("the method asks for G, which the class leaves open")


def constants_of(family: ProblemClass) -> LossConstants:
    """Those that a method can read from any problem of the class."""
    return LossConstants(lipschitz=family.rho, smoothness=family.beta, strong_convexity=family.mu)
