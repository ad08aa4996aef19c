"""The mean loss as Newton's method sees it: with its kinks rounded, and with second derivatives.

Points are flat. A `Landscape` computes on the host, from compiled pieces. Its subclasses use SciPy
for a linear model, whose rows near a kink are few and change at each step, or stay inside a trace.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from jaxconvex.analysis import value_and_subgradient
from jaxconvex.analysis.smoothing import Smoothed, smoothed
from jaxconvex.analysis.survey import Survey
from jaxconvex.certificates.minorants import Minorant
from jaxconvex.core.compiling import Static, compiled
from jaxconvex.core.trees import PyTree, entries, flat, ravel
from jaxconvex.methods.tangents import loss_tangent, off_ties
from jaxconvex.problems.draws import Drawn
from jaxconvex.problems.linear import Link
from jaxconvex.problems.problem import Problem

Vector = Any
"""A NumPy array on the host, and a JAX array in a trace."""

_SAFETY_ULPS = 16


class Operator(NamedTuple):
    """A symmetric matrix by its products, and a guess at its diagonal."""

    times: Callable[[Vector], Vector]
    diagonal: Vector


class Landscape:
    """The mean loss of any problem, with the proximal step of its penalty and domain.

    Attributes:
        xp: The module whose arrays it takes and gives.
        most_dense: The most dimensions in which a Hessian is formed.
        is_rounded: Whether the width changes anything.
        mu: A curvature that may be added to the minorants of a rounded loss.
    """

    xp: Any = np
    most_dense = 128

    def __init__(self, problem: Problem, drawn: Drawn | None = None) -> None:
        self.problem = problem
        self.limits = problem._replace(source=None, constraints=())
        self.is_limited = problem.penalty is not None or not problem.domain.is_whole_space
        self.start = self._call(_flat_start, self.limits)
        self.is_dense = self.start.size <= self.most_dense
        found = _smoothed_loss(problem, drawn) if can_be_rounded(problem, drawn) else None
        self.is_rounded = found is not None
        self.mu = found.mu if found else 0.0

    def loop(self, going: Callable[[Any], Any], step: Callable[[Any], Any], state: Any) -> Any:
        """`lax.while_loop`."""
        while going(state):
            state = step(state)
        return state

    def _call(self, f: Callable[..., PyTree], *args: Any) -> Any:
        args = jax.tree.map(lambda a: np.float64(a) if type(a) is float else a, args)
        return jax.tree.map(np.asarray, _compiled_call(Static(f), *args))

    def _mean(self, f: Callable[..., PyTree], *args: Any) -> Any:
        """`f(problem, drawn, *args)`, which is a mean over a batch, for all the examples."""
        return self._call(f, self.problem, None, *args)

    def value(self, x: Vector) -> Any:
        """The mean loss itself."""
        return self._mean(_value, x)

    def minorant(self, x: Vector, width: Any) -> Minorant:
        """A plane under the mean loss, with the slope of the rounded loss at `x`."""
        return self._mean(_minorant, x, width)

    def witness(self, x: Vector, member: Vector) -> Vector:
        """Where to take a minorant: at `x`, unless the loss may be convex on the domain only."""
        if self.is_rounded:
            return x
        if self.problem.survey.has_loose_ties:
            return self._call(off_ties, self.problem, member)
        return member

    def grad(self, x: Vector, width: Any) -> Vector:
        return self._mean(_grad, x, width)

    def slope_sizes(self, x: Vector, width: Any) -> Vector:
        """For each entry, the mean over drawn examples of their slopes' absolute values."""
        return self._mean(_slope_sizes, x, width)

    def slope_along(self, x: Vector, way: Vector, width: Any) -> Callable[[Any], Any]:
        """From t to the derivative in t at x + t * way."""
        return lambda t: self.grad(x + t * way, width) @ way

    def hessian(self, x: Vector, width: Any) -> Vector:
        return self._mean(_hessian, x, width)

    def hessian_operator(self, x: Vector, width: Any) -> Operator:
        return Operator(lambda v: self._mean(_hessian_times, x, width, v), self.xp.zeros_like(x))

    def prox(self, x: Vector, step: Any) -> Vector:
        """The member that minimises step * penalty + half the squared distance to `x`."""
        return self._call(_prox, self.limits, x, step) if self.is_limited else x

    def prox_jacobian(self, x: Vector, step: Any) -> Vector:
        return self._call(_prox_jacobian, self.limits, x, step)

    def prox_operator(self, x: Vector, step: Any) -> Operator:
        def times(v: Vector) -> Vector:
            return self._call(_prox_times, self.limits, x, step, v)

        xp, penalty = self.xp, self.problem.penalty
        signs = xp.where(xp.arange(x.size) % 2 == 0, 1, -1).astype(x.dtype)
        diagonal = signs * times(signs)
        is_entrywise = penalty is None or penalty.is_entrywise
        if is_entrywise and self.problem.domain.is_product_of_intervals:
            return Operator(lambda v: diagonal * v, diagonal)
        return Operator(times, xp.full_like(x, xp.clip(diagonal.mean(), 0, 1)))


class LinearLandscape(Landscape):
    """The same for a linear model. Only the rows whose loss is curved enter a Hessian."""

    def __init__(self, problem: Problem) -> None:
        linear = problem.linear_source
        self.most_dense = 1024 if linear.rows.is_sparse else 512
        super().__init__(problem)
        self.rows = linear.rows.to_host()
        self.shares = np.broadcast_to(np.asarray(linear.shares), linear.size)
        self.ridge = float(linear.ridge)
        self.link, self.y = linear.link, linear.y

    def _of_scores(self, f: Callable[..., PyTree], scores: Vector, width: Any) -> Any:
        return self._call(f, self.link, scores, self.y, width)

    def value(self, x: Vector) -> Any:
        values = self._call(Link.__call__, self.link, self.rows @ x, self.y)
        return np.sum(self.shares * values) + self.ridge / 2 * x @ x

    def minorant(self, x: Vector, width: Any) -> Minorant:
        heights, slopes = self._of_scores(_lines, self.rows @ x, width)
        height = np.sum(self.shares * heights) + self.ridge / 2 * x @ x
        return Minorant(height, (self.shares * slopes) @ self.rows + self.ridge * x)

    def witness(self, x: Vector, member: Vector) -> Vector:
        return x if self.link.loss.is_built_in else super().witness(x, member)

    def grad(self, x: Vector, width: Any) -> Vector:
        return self.minorant(x, width).slope

    def slope_along(self, x: Vector, way: Vector, width: Any) -> Callable[[Any], Any]:
        scores, changes = self.rows @ x, self.rows @ way
        weighted = self.shares * changes

        def slope(t: Any) -> Any:
            _, slopes = self._of_scores(_lines, scores + t * changes, width)
            return weighted @ slopes + self.ridge * (x + t * way) @ way

        return slope

    def _curved_rows(self, x: Vector, width: Any) -> Any:
        """A matrix A for which the Hessian is A' A plus the ridge."""
        bends = self.shares * self._of_scores(_bends, self.rows @ x, width)
        curved = np.flatnonzero(bends > 0)
        return sparse.diags_array(np.sqrt(bends[curved])) @ self.rows[curved]

    def hessian(self, x: Vector, width: Any) -> Vector:
        rows = self._curved_rows(x, width)
        if sparse.issparse(rows) and 8 * rows.nnz > np.prod(rows.shape):
            rows = rows.toarray()
        product = rows.T @ rows
        product = product.toarray() if sparse.issparse(product) else product
        return product + self.ridge * np.eye(len(x))

    def hessian_operator(self, x: Vector, width: Any) -> Operator:
        rows = self._curved_rows(x, width)
        columns = rows.T
        diagonal = (rows * rows).sum(0) + self.ridge
        return Operator(lambda v: columns @ (rows @ v) + self.ridge * v, diagonal)


def landscape_of(problem: Problem) -> Landscape:
    """For a float64 problem, inside `precision.float64`."""
    return LinearLandscape(problem) if problem.source.linear else Landscape(problem)


@compiled
def _compiled_call(f: Static, *args: Any) -> PyTree:
    return f.value(*args)


def _flat_start(limits: Problem) -> Array:
    return flat(limits.start)


def _prox(limits: Problem, x: Array, step: Array) -> Array:
    if limits.penalty is not None:
        x = limits.penalty.prox_before_projection(limits.domain, x, step)
    return limits.domain.project(x)


def _prox_times(limits: Problem, x: Array, step: Array, v: Array) -> Array:
    _, change = jax.jvp(lambda x: _prox(limits, x, step), (x,), (v,))
    return jnp.where(jnp.isfinite(change), change, 0)


def _prox_jacobian(limits: Problem, x: Array, step: Array) -> Array:
    return jax.vmap(functools.partial(_prox_times, limits, x, step))(jnp.eye(x.size, dtype=x.dtype))


def _smoothed_loss(problem: Problem, drawn: Drawn | None) -> Smoothed | None:
    """That of one example, or of the risk where that is no mean over examples."""
    source = problem.source
    if linear := source.linear:
        link = linear.link.smoothed(linear.y.dtype)
        if link is None:
            return None

        def of_row(x: Array, z: PyTree, width: Array) -> Array:
            return link(z[0] @ x, z[1], width) + linear.ridge / 2 * x @ x

        return Smoothed(of_row, linear.ridge)

    def restored(x: Array) -> PyTree:
        return ravel(problem.w0)[1](x)

    x = jax.eval_shape(flat, problem.w0)
    if drawn is None and not source.size:
        return smoothed(lambda x, _: source.expected_loss(restored(x)), x, None)
    items = np.zeros(1, np.int32) if drawn is None else drawn.items
    item = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), items)
    z = jax.eval_shape(source.example, item)
    return smoothed(lambda x, z: source.pointwise(restored(x), z), x, z)


def can_be_rounded(problem: Problem, drawn: Drawn | None = None) -> bool:
    """Whether its kinks can in compiled code, where a proof cannot read the loss's arrays."""

    def mu_if_rounded(problem: Problem) -> float | None:
        found = _smoothed_loss(problem, drawn)
        return None if found is None else found.mu

    return jax.eval_shape(mu_if_rounded, problem) is not None


def _value(problem: Problem, drawn: Drawn | None, x: Array) -> Array:
    _, restore = ravel(problem.w0)
    return problem.mean_loss(restore(x), drawn).astype(x.dtype)


def _minorant(problem: Problem, drawn: Drawn | None, x: Array, width: Array) -> Minorant:
    source = problem.source
    found = _smoothed_loss(problem, drawn)
    if found is None:
        _, restore = ravel(problem.w0)
        value, grad = loss_tangent(problem, restore(x), drawn)
        return Minorant(value.astype(x.dtype), grad)

    def mean(point: tuple[Array, Array]) -> Array:
        return source.mean_of(lambda z: found.f(point[0], z, point[1]), drawn)

    value, (grad, widening) = value_and_subgradient(mean, (x, width), found=Survey())
    return Minorant(_at_width_zero(value, widening, width).astype(x.dtype), grad)


def _at_width_zero(value: Array, widening: Array, width: Array) -> Array:
    """The height of a tangent whose slope in the width is `widening`, rounded down."""
    drop = width * widening
    return value - drop - _SAFETY_ULPS * jnp.finfo(width.dtype).eps * jnp.abs(drop)


def _grad(problem: Problem, drawn: Drawn | None, x: Array, width: Array) -> Array:
    """It only proposes steps, so it takes no care at ties. It is NaN where the loss is."""
    source = problem.source
    found = source.survey(drawn)
    if found.has_loose_ties and not (source.linear or _smoothed_loss(problem, drawn)):
        found = found._replace(has_loose_ties=False)
        loss = functools.partial(_value, problem, drawn)
        value, grad = value_and_subgradient(loss, x, found=found, by_reading=True)
    else:
        value, grad = _minorant(problem, drawn, x, width)
    return jnp.where(jnp.isfinite(value), grad, jnp.nan)


def _slope_sizes(problem: Problem, drawn: Drawn, x: Array, width: Array) -> Array:
    """One example at a time, since a gradient for each could be large."""

    def add(total: Array, batch: Drawn) -> tuple[Array, None]:
        return total + jnp.abs(_grad(problem, batch, x, width)), None

    batches_of_one = jax.tree.map(lambda a: a[:, None], drawn)
    total, _ = lax.scan(add, jnp.zeros_like(x), batches_of_one)
    return total / len(jax.tree.leaves(drawn)[0])


def _hessian_times(
    problem: Problem, drawn: Drawn | None, x: Array, width: Array, v: Array
) -> Array:
    _, change = jax.jvp(lambda x: _grad(problem, drawn, x, width), (x,), (v,))
    return jnp.where(jnp.isfinite(change), change, 0)


def _hessian(problem: Problem, drawn: Drawn | None, x: Array, width: Array) -> Array:
    times = functools.partial(_hessian_times, problem, drawn, x, width)
    axes = jnp.eye(x.size, dtype=x.dtype)
    held = problem.source.risk_entries(x.size) if drawn is None else entries(drawn) * x.size
    at_once = max(2**23 // held, 1)
    if at_once >= x.size:
        return jax.vmap(times)(axes)
    divisors = (k for k in range(at_once, 0, -1) if x.size % k == 0)
    return lax.map(times, axes, batch_size=next(divisors))


def _lines(link: Link, scores: Array, y: Array, width: Array) -> tuple[Array, Array]:
    """The height and the slope of a line under each row's loss."""
    rounded = link.smoothed(scores.dtype)
    if rounded is None:
        return link(scores, y), link.slope(scores, y, by_reading=True)

    def line(score: Array, y: Array) -> tuple[Array, Array]:
        value, (slope, widening) = value_and_subgradient(
            lambda point: rounded(point[0], y, point[1]), (score, width), found=Survey()
        )
        return _at_width_zero(value, widening, width), slope

    return jax.vmap(line)(scores, y)


def _bends(link: Link, scores: Array, y: Array, width: Array) -> Array:
    """Each row's second derivative. A user's own loss need not have one, so its slopes are used."""

    def slopes(scores: Array) -> Array:
        return _lines(link, scores, y, width)[1]

    if link.loss.is_built_in or link.smoothed(scores.dtype):
        return jax.jvp(slopes, (scores,), (jnp.ones_like(scores),))[1]
    shift = 1e-5 * (1 + jnp.abs(scores))
    return (slopes(scores + shift) - slopes(scores - shift)) / (2 * shift)
