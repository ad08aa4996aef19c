"""A source of losses, a domain, a penalty and constants, as one pytree."""

import functools
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from jaxconvex.analysis.survey import Survey, survey_of
from jaxconvex.core import arguments
from jaxconvex.core.compiling import compiled
from jaxconvex.core.control import standard_modes
from jaxconvex.core.internal import internal
from jaxconvex.core.precision import holds_float64, widen
from jaxconvex.core.struct import Stored
from jaxconvex.core.traced import trace
from jaxconvex.core.trees import PyTree, entries, flat
from jaxconvex.maths import sets
from jaxconvex.maths.kinks import l2_norm
from jaxconvex.maths.penalties import Penalty
from jaxconvex.problems import views
from jaxconvex.problems.constants import LossConstants, checked_declarations
from jaxconvex.problems.constraints import Constraint, SetConstraint, as_constraints
from jaxconvex.problems.draws import FOR_RISK, Drawn, Sampling
from jaxconvex.problems.linear import Linear
from jaxconvex.problems.losses import Loss
from jaxconvex.problems.sources import RISK_DRAWS, Source, source_of
from jaxconvex.problems.stored import source_of_format_1

READS_DISTANCE = "jaxconvex_distance"
"""The name that shows, in a jaxpr, that `Problem.distance` was read."""


class Problem(Stored, views.Views):
    """Minimise the risk, E loss(w, z) + penalty(w), over a domain.

    The loss is traced now, and the problem keeps its own copy of the data and of whatever the loss
    closes over. Convexity, the first three constants and the loss's range are proved from the loss
    where they can be and are not given.

    Args:
        loss: A pure scalar function `loss(w, z)`, or `loss(w)` when there is no data.
        data: A pytree of arrays with a leading axis of rows, a sampler `key -> z`, or None. An
            array may be a SciPy sparse matrix, whose rows the loss is given as dense vectors.
        w0: The start, an array or a pytree. Methods begin at its projection on the domain.
        domain: A convex set; the whole space by default.
        weights: A non-negative weight for each row.
        penalty: A term from `jaxconvex.penalties`, handled by proximal steps.
        lipschitz: rho, a bound on the norm of every loss's subgradients on the domain.
        smoothness: beta, a bound on every loss's curvature on the domain.
        strong_convexity: mu, a floor under every loss's curvature on the domain.
        variance: A bound on E norm(g - E g)^2 for one example's subgradient g, on the domain.
        convex: Declares that every loss is convex, where that cannot be proved.
        loss_range: Limits (low, high) of the loss on the domain.
        risk: The exact mean loss as a function of w, for a sampler.
        optimum: The least risk, or a bracket (lower, upper) on it.
        minimiser: A point that attains the least risk.

    >>> problem = jc.Problem(lambda w, z: abs(w - z), [1.0, 2.0, 6.0], 0.0)
    >>> round(float(problem.risk(3.0)), 3), problem.lipschitz
    (2.0, 1.0)
    """

    source: Source
    w0: PyTree
    domain: sets.ConvexSet
    penalty: Penalty | None
    constraints: tuple[Constraint, ...]
    constants: LossConstants

    @standard_modes()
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
        variance: Any = None,
    ) -> None:
        w0 = checked_start(w0)
        declarations = checked_declarations(
            lipschitz=lipschitz,
            smoothness=smoothness,
            strong_convexity=strong_convexity,
            convex=convex or None,
            loss_range=loss_range,
            optimum=optimum,
            minimiser=minimiser,
            variance=variance,
        )
        source = source_of(loss, data, w0, weights=weights, risk=risk)
        built = build(source, w0, domain=domain, penalty=penalty, declarations=declarations)
        self._set(**vars(built))

    def on(self, domain: sets.ConvexSet) -> "Problem":
        """The same problem on another domain, with its derived constants derived again."""
        return self.rebuilt(domain=domain)

    @standard_modes()
    def with_data(self, data: Any) -> "Problem":
        """The same problem on other rows, of equal weight, with its constants derived again."""
        return self.rebuilt(source=self.source.with_rows(data, self.w0))

    @internal
    def rebuilt(self, **changes: Any) -> "Problem":
        """With some of the arguments of `build` changed. The optimum is then no longer known."""
        declarations = {} if self.source.linear else self.constants.declarations()
        for name in ("optimum", "minimiser", "noise_at_minimiser"):
            declarations.pop(name, None)
        parts: dict[str, Any] = {k: v for k, v in vars(self).items() if k != "constants"}
        parts["declarations"] = declarations
        return build(**(parts | changes))

    @internal
    def with_constants(self, **constants: Any) -> Self:
        """With other constants, which are not checked."""
        return self._replace(constants=self.constants._replace(**constants))

    @internal
    def widened(self) -> Self:
        """In float64. Call it, and use the result, inside `precision.float64`."""
        return widen(self._replace(source=None))._replace(source=self.source.widened())

    @property
    def start(self) -> PyTree:
        """The first iterate: w0 projected on the domain."""
        return self.domain.project(self.w0)

    @property
    def radius(self) -> Array:
        """The largest distance from the first iterate to a point of the domain."""
        return _radius(self.domain, self.w0)

    @property
    def distance(self) -> Array:
        """B: the `radius` if that is finite, else the distance to the declared minimiser."""
        known = self.minimiser
        found = self.radius if known is None else _distance(self.domain, self.w0, known)
        return checkpoint_name(found, READS_DISTANCE)

    @property
    def risk_smoothness(self) -> Any:
        """A bound on the curvature of the mean loss, which may be far below each loss's."""
        linear = self.source.linear
        if linear is None or linear.loss.smoothness == math.inf:
            return _smaller(self.smoothness, self.constants.risk_smoothness)
        return _smaller(self.smoothness, linear.risk_curvature()[1])

    @property
    def largest_entry(self) -> Any:
        """G: a bound on the absolute value of every entry of every loss's subgradients."""
        linear = self.source.linear
        found = linear.largest_entry(self.domain) if linear else self.constants.largest_entry
        return _smaller(self.lipschitz, found)

    @property
    def diameter(self) -> Array:
        """D: a bound on the distance between two points of the domain."""
        return _diameter(self.domain, self.w0)

    def value_and_grad(self, w: PyTree, drawn: Drawn | None = None) -> tuple[Array, PyTree]:
        """`mean_loss` and a subgradient."""
        return self.source.value_and_grad(w, drawn, self.domain)

    @property
    def survey(self) -> Survey:
        """How far the slopes of its risk and its constraints can be believed."""
        parts = [self.source.survey(), *(constraint.survey for constraint in self.constraints)]
        if self.penalty is not None and self.penalty.is_users_own:
            parts.append(survey_of(trace(self.penalty, self.w0)))
        return functools.reduce(Survey.joined, parts)

    @property
    @internal
    def has_own_limits(self) -> bool:
        """Whether its set or penalty is a user's, whose code runs at each trace, unlike a loss."""
        return self.domain.is_users_own or (self.penalty is not None and self.penalty.is_users_own)

    def penalised(self, value: Array, w: PyTree) -> Array:
        """`value` plus the penalty at `w`."""
        return value if self.penalty is None else value + self.penalty(w)

    @compiled
    def risk(self, w: PyTree, key: Array | None = None) -> Array:
        """The mean loss plus the penalty. A sampler with no `risk` needs a key to estimate it."""
        return self.penalised(self.mean_loss(w, self.risk_draws(key)), w)

    @internal
    def risk_draws(self, key: Array | None) -> Drawn | None:
        """The batch whose mean loss estimates the risk, or None if the risk is computed."""
        if key is None or not self.estimates_risk:
            return None
        batches = self.draw(Sampling(batch=RISK_DRAWS), key, jnp.full(1, FOR_RISK, jnp.uint32))
        return jax.tree.map(lambda a: a[0], batches)

    def __repr__(self) -> str:
        if not isinstance(self.source, Source):  # JAX builds values with other leaves.
            return object.__repr__(self)
        parts = [self.source.describe(), f"d={entries(self.w0)}"]
        if not self.domain.is_whole_space:
            parts.append(f"domain={_brief(self.domain)}")
        if self.penalty is not None:
            parts.append(f"penalty={_brief(self.penalty)}")
        symbols = {"rho": self.lipschitz, "beta": self.smoothness, "mu": self.strong_convexity}
        for symbol, value in symbols.items():
            is_number = not arguments.is_traced(value) and np.ndim(value) == 0
            if is_number and 0 < value < math.inf:
                parts.append(f"{symbol}={float(value):.4g}")
        return f"Problem({', '.join(parts)})"

    def _restore(self, state: dict[str, Any]) -> None:
        """A stored loss is traced as it is today, so its constants are derived again."""
        with jax.enable_x64(jax.enable_x64.value or holds_float64(state["w0"])):
            if "source" not in state:
                state = state | source_of_format_1(state)
            self._set(**{name: state[name] for name in self.__dataclass_fields__})  # type: ignore[attr-defined]
            declarations = {} if self.source.linear else self.constants.declarations()
            self._set(**vars(self.rebuilt(declarations=declarations)))


@standard_modes()
def build(
    source: Source,
    w0: PyTree,
    *,
    domain: sets.ConvexSet | None = None,
    penalty: Penalty | None = None,
    constraints: Any = (),
    declarations: dict[str, Any] | None = None,
    derive: bool = True,
) -> Problem:
    """The one way that a problem is made, from a source and a start that has been checked.

    Args:
        declarations: Checked keywords of `Problem`.
        derive: Whether to prove constants from the loss, which many runs do not need.
    """
    domain, penalty = _checked_limits(domain, penalty)
    args = source.parts().get("args", ())
    cuts = as_constraints(constraints, w0, args)
    if cuts:
        domain, cuts = _with_flat_domain(domain, cuts)
    declarations = dict(declarations or {})
    if "minimiser" in declarations:
        declarations["minimiser"] = _member("minimiser", declarations["minimiser"], w0, domain)
    constants = source.derive(w0, domain) if derive else LossConstants()
    problem = object.__new__(Problem)
    problem._set(source=source, w0=w0, domain=domain, penalty=penalty, constraints=cuts)
    problem._set(constants=constants.declaring(declarations))
    return problem


@standard_modes()
def linear_problem(
    loss: Loss,
    x: Any,
    y: Any,
    *,
    domain: sets.ConvexSet | None = None,
    intercept: bool = False,
    l2: Any = 0.0,
    penalty: Penalty | None = None,
    weights: Any = None,
    w0: Any = None,
) -> Problem:
    """The problem of minimising the mean of loss(<w, x>, y) + l2 / 2 * norm(w)^2 + penalty(w).

    Args:
        loss: From `jaxconvex.losses`.
        x: One row for each example: an array, or a SciPy sparse matrix, which stays sparse.
        y: A label for each row.
        domain: A convex set; the whole space by default.
        intercept: Adds a column of ones. Its weight is the last entry of w, and the domain, `l2`
            and the penalty all act on it.
        l2: The strength of a term that is added to each loss.
        penalty: A term from `jaxconvex.penalties`, handled by proximal steps.
        weights: A non-negative weight for each row.
        w0: The start; 0 by default.

    >>> jc.linear_problem(jc.losses.hinge, [[3.0, 4.0]], [1], domain=jc.sets.Ball(2.0))
    Problem(linear hinge loss on 1 row, d=2, domain=Ball(radius=2.0, center=None), rho=5)
    """
    if not isinstance(loss, Loss):
        raise TypeError(f"loss must be a jaxconvex.losses.Loss, got {loss!r}; or use Problem")
    source = Linear.of(loss, x, y, intercept=intercept, l2=l2).reweighted(weights)
    shape = source.rows.shape[1:]
    dtype = source.y.dtype
    w0 = checked_start(np.zeros(shape, dtype) if w0 is None else w0).astype(dtype)
    if w0.shape != shape:
        raise ValueError(f"w0 must have shape {shape}, got {w0.shape}")
    return build(source, w0, domain=domain, penalty=penalty)


def checked_start(w0: PyTree) -> PyTree:
    """A start as floating arrays."""
    w0 = arguments.point("w0", w0)
    if not entries(w0):
        raise ValueError("w0 has no entries")
    return w0


def _checked_limits(domain: Any, penalty: Any) -> tuple[sets.ConvexSet, Penalty | None]:
    domain = sets.Whole() if domain is None else domain
    if not isinstance(domain, sets.ConvexSet):
        raise TypeError(f"domain must be a set from jaxconvex.sets, got {domain!r}")
    if penalty is None:
        return domain, None
    if not isinstance(penalty, Penalty):
        raise TypeError(f"penalty must come from jaxconvex.penalties, got {penalty!r}")
    if penalty.indicated_set is not None and domain.is_whole_space:
        return penalty.indicated_set, None
    # Nothing is known of a user's set or penalty, so their joint step is found by iterating.
    if not (penalty.commutes_with(domain) or penalty.is_users_own or domain.is_users_own):
        raise ValueError(
            f"the penalty {type(penalty).__name__} has no exact proximal step on this "
            f"{type(domain).__name__}"
        )
    return domain, penalty


def _with_flat_domain(
    domain: sets.ConvexSet, constraints: tuple[Constraint, ...]
) -> tuple[sets.ConvexSet, tuple[Constraint, ...]]:
    """The ellipsoid moves within the domain's affine hull, so a flat set takes that place."""
    flat_sets = [
        region for one in constraints for region in one.regions if region.may_lack_interior
    ]
    if not flat_sets or domain.simplex_total is not None:
        return domain, constraints
    simplex_first = max(flat_sets, key=lambda region: region.simplex_total is not None)
    if domain.is_whole_space:
        return simplex_first, constraints
    return simplex_first, (SetConstraint(domain), *constraints)


def _member(name: str, w: PyTree, w0: PyTree, domain: sets.ConvexSet) -> PyTree:
    w = arguments.arrays(name, w, floating=True)
    found = jax.tree.map(jnp.shape, w)
    wanted = jax.tree.map(jnp.shape, w0)
    if found != wanted:
        raise ValueError(f"{name} must be shaped like w0, {wanted}, got {found}")
    inside = domain.is_whole_space or domain.contains(w)
    if not arguments.is_traced(inside) and not inside:
        raise ValueError(f"{name} lies outside the domain")
    return w


@compiled
def _radius(domain: sets.ConvexSet, w0: PyTree) -> Array:
    return domain.farthest(domain.project(w0))


@compiled
def _diameter(domain: sets.ConvexSet, w0: PyTree) -> Array:
    return domain.diameter_bound(flat(w0))


@compiled
def _distance(domain: sets.ConvexSet, w0: PyTree, minimiser: PyTree) -> Array:
    radius = _radius(domain, w0)
    start = domain.project(w0)
    to_minimiser = l2_norm(flat(minimiser) - flat(start))
    return jnp.where(radius < jnp.inf, radius, to_minimiser)


def _smaller(a: Any, b: Any) -> Any:
    if arguments.is_traced((a, b)):
        return jnp.minimum(a, b)
    return min(float(a), float(b))


def _brief(value: object) -> str:
    text = " ".join(repr(value).split())
    return text if len(text) <= 50 else f"{type(value).__name__}(...)"
