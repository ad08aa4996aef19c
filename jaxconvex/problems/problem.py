"""A loss, a distribution and a domain, with the constants that the theory needs."""

import dataclasses
import hashlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex import analysis
from jaxconvex.core import arguments
from jaxconvex.core.control import full_precision
from jaxconvex.core.struct import Struct, static
from jaxconvex.core.trees import PyTree, entries
from jaxconvex.maths import sets
from jaxconvex.maths.penalties import Indicator, Penalty
from jaxconvex.problems.constraints import Constraint, as_constraints, regions, takes
from jaxconvex.problems.draws import Sampling
from jaxconvex.problems.rows import at, take

RISK_DRAWS = 1024
"""How many fresh draws estimate the risk of a sampler whose risk is not known."""


class Drawn(NamedTuple):
    """A step's batch: row indices, or a sampler's values. `scale` weights rows taken in turn."""

    items: PyTree
    scale: Array | None = None


@dataclasses.dataclass(frozen=True)
class Evidence:
    """Whether convexity is proved, or what stopped the proof, and what the user only declared.

    `program` is a digest of the loss as it was traced. It is compiled in, so a function that has
    since read another global does not run as its earlier self.
    """

    convex: bool = False
    declared: frozenset[str] = frozenset()
    obstacle: str | None = None
    program: bytes = b""


class Problem(Struct):
    """Minimise the risk E loss(w, z) + penalty(w) over a domain.

    Args:
        loss: A pure scalar function `loss(w, z)`, or `loss(w)` when there is no data.
        data: A pytree of arrays with a leading axis of rows, a sampler `key -> z`, or None.
        w0: The start, an array or a pytree. Methods begin at its projection on the domain.
        domain: A convex set; the whole space by default.
        weights: A non-negative weight for each row.
        penalty: A term from `jaxconvex.penalties`, handled by proximal steps.
        lipschitz, smoothness, strong_convexity: Constants of every loss(., z) on the domain.
            The first two are derived from the loss where they are not given and can be proved.
        convex: Declares that every loss(., z) is convex, where that cannot be proved.
        loss_range: Limits (low, high) of the loss on the domain.
        risk: The exact mean loss as a function of w, for a sampler.
        optimum: The least risk, or a bracket (lower, upper) on it.
        minimiser: A point that attains the least risk.
    """

    loss: Callable[..., Array] = static()
    sampler: Callable[[Array], PyTree] | None = static()
    exact_risk: Callable[[PyTree], Array] | None = static()
    evidence: Evidence = static()
    data: PyTree
    args: tuple[Any, ...]
    w0: PyTree
    domain: sets.ConvexSet
    penalty: Penalty | None
    constraints: tuple[Constraint, ...]
    weights: Array | None
    thresholds: Array | None
    lipschitz: Any
    smoothness: Any
    strong_convexity: Any
    loss_range: tuple[Any, Any]
    optimum: tuple[Any, Any] | None
    minimiser: PyTree

    def __init__(
        self,
        loss: Callable[..., Array],
        data: Any,
        w0: PyTree,
        *,
        domain: sets.ConvexSet | None = None,
        weights: Any = None,
        penalty: Penalty | None = None,
        lipschitz: Any = None,
        smoothness: Any = None,
        strong_convexity: Any = None,
        convex: bool = False,
        loss_range: tuple[float, float] | None = None,
        risk: Callable[[PyTree], Array] | None = None,
        optimum: Any = None,
        minimiser: PyTree = None,
    ) -> None:
        if not callable(loss):
            raise TypeError(f"loss must be a function, got {loss!r}")
        sampler, rows = (data, None) if callable(data) else (None, _checked_rows(data))
        self._assemble(loss, rows, w0, domain, penalty, weights)
        args = (None,) if data is None and not takes(loss, 1) else ()
        self._set(sampler=sampler, exact_risk=risk, args=args)
        constants = dict(
            lipschitz=lipschitz, smoothness=smoothness, strong_convexity=strong_convexity
        )
        known = {
            name: arguments.positive(name, value, or_zero=True)
            for name, value in constants.items()
            if value is not None
        }
        if loss_range is not None:
            known["loss_range"] = _interval("loss_range", loss_range)
        if optimum is not None:
            known["optimum"] = _interval("optimum", optimum)
        if minimiser is not None:
            known["minimiser"] = self._member("minimiser", minimiser)
        declared = frozenset(known) | ({"convex"} if convex else set())
        self._set(**known, evidence=Evidence(declared=declared))
        self._derive()

    @classmethod
    def _plain(
        cls, f: Any, w0: PyTree, args: Any, domain: Any, penalty: Any, constraints: Any
    ) -> Self:
        """An objective with no analysis of its constants, which most calls do not need."""
        self = object.__new__(cls)
        self._assemble(f, None, w0, domain, penalty, None)
        self._set(args=tuple(args), constraints=as_constraints(constraints))
        # The ellipsoid moves within the domain's affine hull, so a flat set takes that place.
        flat = [region for region in regions(self.constraints) if region._flat]
        if flat and not isinstance(self.domain, sets.Simplex):
            kept = as_constraints([] if isinstance(self.domain, sets.Whole) else self.domain)
            first = max(flat, key=lambda region: isinstance(region, sets.Simplex))
            self._set(domain=first, constraints=kept + self.constraints)
        return self

    def _assemble(
        self, loss: Any, data: Any, w0: PyTree, domain: Any, penalty: Any, weights: Any
    ) -> None:
        domain = sets.Whole() if domain is None else domain
        if not isinstance(domain, sets.ConvexSet):
            raise TypeError(f"domain must be a set from jaxconvex.sets, got {domain!r}")
        if not isinstance(penalty, Penalty | None):
            raise TypeError(f"penalty must come from jaxconvex.penalties, got {penalty!r}")
        if isinstance(penalty, Indicator) and isinstance(domain, sets.Whole):
            domain, penalty = penalty.region, None
        if penalty is not None and not penalty._commutes_with(domain):
            names = type(penalty).__name__, type(domain).__name__
            raise ValueError("the penalty {} has no exact proximal step on this {}".format(*names))
        w0 = arguments.arrays("w0", w0, floating=True)
        if not entries(w0):
            raise ValueError("w0 has no entries")
        self._set(loss=loss, data=data, w0=w0, domain=domain, penalty=penalty)
        self._set(sampler=None, exact_risk=None, args=(), constraints=())
        self._set(optimum=None, minimiser=None)
        self._set(lipschitz=math.inf, smoothness=math.inf, strong_convexity=0.0)
        self._set(loss_range=(-math.inf, math.inf), evidence=Evidence())
        self._set(**distribution(weights, self.size))

    def _member(self, name: str, w: PyTree) -> PyTree:
        w = arguments.arrays(name, w, floating=True)
        if (found := jax.tree.map(jnp.shape, w)) != (wanted := jax.tree.map(jnp.shape, self.w0)):
            raise ValueError(f"{name} must be shaped like w0, {wanted}, got {found}")
        inside = self.domain.contains(w)
        if not arguments.is_traced(inside) and not inside:
            raise ValueError(f"{name} lies outside the domain")
        return w

    def _derive(self) -> None:
        """Fill in what can be proved and was not declared."""
        key = jax.random.key(0)
        # Tracing checks that the loss is a scalar, and shows whether it closes over a tracer.
        program = jax.make_jaxpr(
            lambda p, key: (p.pointwise(p.w0, p.draw_one(key)), p.exact_risk and p.mean_loss(p.w0))
        )(self, key)
        if arguments.is_traced((self, key, program.consts)):
            return
        digest = hashlib.sha256(str(program).encode())
        for constant in program.consts:
            is_key = jnp.issubdtype(constant.dtype, jax.dtypes.prng_key)
            digest.update(
                np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes()
            )
        like = self.draw_one(key) if self.sampler else None
        found = analysis.analyze(
            self.loss, self.w0, domain=self.domain, rows=self.data, like=like, args=self.args
        )
        values = dict(
            lipschitz=found.lipschitz,
            smoothness=found.smoothness,
            loss_range=(found.lower, found.upper),
        )
        declared = self.evidence.declared
        derived = {name: value for name, value in values.items() if name not in declared}
        convex = found.curvature in ("constant", "affine", "convex")
        self._set(**derived, evidence=Evidence(convex, declared, found.reason, digest.digest()))

    def on(self, domain: sets.ConvexSet) -> Self:
        """The same problem on another domain, with its derived constants derived again."""
        other = self._replace(domain=domain, optimum=None, minimiser=None)
        other._derive()
        return other

    def with_data(self, data: Any) -> Self:
        """The same problem on other rows, of equal weight, with its constants derived again."""
        return self._with_rows(data).on(self.domain)

    def _with_rows(self, data: Any) -> Self:
        """Other rows under the constants it has, which is enough to take steps."""
        return self._replace(data=_checked_rows(data), sampler=None, weights=None, thresholds=None)

    @property
    def size(self) -> int:
        """The number of rows: 0 for a sampler or a plain objective."""
        return 0 if self.data is None else jax.tree.leaves(self.data)[-1].shape[0]

    @property
    def start(self) -> PyTree:
        """The first iterate: w0 projected on the domain."""
        return self.domain.project(self.w0)

    @property
    def radius(self) -> Array:
        """B, the largest distance from the first iterate to a point of the domain."""
        return self.domain.farthest(self.start)

    def pointwise(self, w: PyTree, z: PyTree) -> Array:
        """The loss at one example."""
        value = self.loss(w, z) if self.size or self.sampler else self.loss(w, *self.args)
        if not isinstance(value, jax.Array | np.ndarray | float | int) or jnp.ndim(value):
            shape = jax.tree.map(jnp.shape, value)
            raise ValueError(f"the objective must return a scalar, got shape {shape}")
        return jnp.asarray(value, jnp.result_type(value, 0.0))

    def example(self, item: PyTree) -> PyTree:
        """The z that a drawn item stands for."""
        return item if self.sampler else take(self.data, item)

    def draw(self, sampling: Sampling, key: Array, t: Array) -> Drawn:
        """The batches of the steps `t`, along a leading axis."""
        if sampler := self.sampler:

            def batch(t: Array) -> PyTree:
                keys = jax.random.split(jax.random.fold_in(key, t), sampling.batch)
                return jax.vmap(sampler)(keys)

            return Drawn(jax.vmap(batch)(t))
        index = sampling.indices(key, t, self.size, self.thresholds)
        if self.weights is None or sampling.order == "independent":
            return Drawn(index)
        return Drawn(index, self.size * at(self.weights, index))

    def draw_one(self, key: Array) -> PyTree:
        """One z from the distribution."""
        if self.data is None:
            return self.sampler(key) if self.sampler else None
        return self.example(self.draw(Sampling(), key, jnp.zeros(1, int)).items[0, 0])

    def average(self, values: Array) -> Array:
        """The mean of one value for each row, under the weights."""
        return jnp.mean(values) if self.weights is None else jnp.sum(self.weights * values)

    def mean_loss(self, w: PyTree, drawn: Drawn | None = None) -> Array:
        """The loss averaged over a batch, or over the whole distribution."""
        if drawn is not None:
            values = over_batch(lambda item: self.pointwise(w, self.example(item)), drawn.items)
            return jnp.mean(values if drawn.scale is None else values * drawn.scale)
        if self.exact_risk:
            return jnp.asarray(self.exact_risk(w))
        if self.sampler:
            raise ValueError("the risk of a sampler is unknown: give Problem a risk=")
        if self.data is None:
            return self.pointwise(w, None)
        return self.average(self.losses(w))

    def losses(self, w: PyTree) -> Array:
        """The loss of each row."""
        return jax.vmap(self.pointwise, (None, 0))(w, self.data)

    def value_and_grad(self, w: PyTree, drawn: Drawn | None = None) -> tuple[Array, PyTree]:
        """`mean_loss` and a subgradient, which is NaN wherever the value is not finite."""
        value, grad = jax.value_and_grad(analysis.safe(lambda w: self.mean_loss(w, drawn)))(w)
        return value, jax.tree.map(lambda g: jnp.where(jnp.isfinite(value), g, jnp.nan), grad)

    def penalised(self, value: Array, w: PyTree) -> Array:
        """`value` plus the penalty at `w`."""
        return value if self.penalty is None else value + self.penalty(w)

    @property
    def estimates_risk(self) -> bool:
        """Whether the risk can only be estimated from draws."""
        return self.sampler is not None and self.exact_risk is None

    @jax.jit
    def risk(self, w: PyTree, key: Array | None = None) -> Array:
        """The mean loss plus the penalty. A sampler with no `risk` needs a key to estimate it."""
        drawn = None
        if self.estimates_risk and key is not None:
            last = jnp.full(1, 2**32 - 1, jnp.uint32)  # A number that no step has.
            drawn = jax.tree.map(lambda a: a[0], self.draw(Sampling(batch=RISK_DRAWS), key, last))
        with full_precision():
            return self.penalised(self.mean_loss(w, drawn), w)


def over_batch(f: Callable[[PyTree], PyTree], items: PyTree) -> PyTree:
    """`vmap(f)`. A batch of one is unpacked instead, so that its row is sliced, not gathered."""
    if jax.tree.leaves(items)[0].shape[0] > 1:
        return jax.vmap(f)(items)
    return jax.tree.map(lambda a: a[None], f(jax.tree.map(lambda a: a[0], items)))


def _checked_rows(data: Any) -> PyTree:
    if data is None:
        return None
    rows = arguments.arrays("data", data)
    shapes = [leaf.shape for leaf in jax.tree.leaves(rows)]
    if len({shape[:1] for shape in shapes}) != 1 or () in shapes:
        raise ValueError(f"the arrays of data must have the same number of rows, got {shapes}")
    if not shapes[0][0]:
        raise ValueError("data has no rows")
    return rows


def _interval(name: str, given: Any) -> tuple[Any, Any]:
    if not isinstance(given, tuple | list):
        return (arguments.number(name, given),) * 2
    if len(given) != 2 or not given[0] <= given[1]:
        raise ValueError(f"{name} must be a pair (low, high) in order, got {given}")
    return float(given[0]), float(given[1])


def distribution(weights: Any, n: int) -> dict[str, Any]:
    """Probabilities, and their running sums as 32-bit integers, which float32 would blur."""
    if weights is None:
        return dict(weights=None, thresholds=None)
    if np.shape(weights) != (n,) or not n:
        raise ValueError(f"weights must have one entry for each of {n} rows: {np.shape(weights)}")
    if arguments.is_traced(weights):
        p = jnp.where(weights >= 0, weights, jnp.nan) / jnp.sum(weights)
        sums = jnp.cumsum(jax.lax.stop_gradient(p))[:-1] * 2.0**32
        return dict(weights=p, thresholds=sums.astype(jnp.uint32))
    weights = np.asarray(weights, float)
    arguments.finite("weights", weights)
    if weights.min() < 0 or not weights.any():
        raise ValueError("weights must be non-negative and not all zero")
    p = weights / weights.sum()
    ends = np.minimum(np.cumsum(p)[: np.flatnonzero(p)[-1]] * 2.0**32, 2**32 - 1)
    ends = np.pad(ends, (0, n - 1 - len(ends)), constant_values=2**32 - 1)
    return dict(weights=jnp.asarray(p), thresholds=jnp.asarray(ends.astype(np.uint32)))
