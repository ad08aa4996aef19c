"""Linear models: a loss of the score <w, x>, with constants in closed form."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex.core import arguments
from jaxconvex.core.struct import static
from jaxconvex.core.trees import PyTree, total
from jaxconvex.maths import sets
from jaxconvex.maths.penalties import Penalty
from jaxconvex.problems.losses import Loss
from jaxconvex.problems.problem import Drawn, Evidence, Problem, over_batch
from jaxconvex.problems.rows import DenseRows, Rows, as_rows, at, take


class LinearProblem(Problem):
    """The loss link(<w, x>, y) + l2 / 2 * norm(w)^2. Build one with `linear_problem`."""

    link: Loss = static()
    intercept: bool = static()
    l2: Any
    squares: Array

    @property
    def rows(self) -> Rows:
        return self.data[0]

    @property
    def x(self) -> Any:
        """The features, with the intercept's column: an array, unless they are sparse."""
        return self.rows.values if isinstance(self.rows, DenseRows) else self.rows

    @property
    def y(self) -> Array:
        return self.data[1]

    def _derive(self) -> None:
        link = self.link
        stated = dict(
            convex=link.convex,
            lipschitz=link.lipschitz < np.inf,
            smoothness=link.smoothness < np.inf,
            loss_range=True,
        )
        declared = frozenset(name for name in stated if stated[name] and not link._proved)
        obstacle = None if link.convex else f"the {link.name} loss is not convex"
        self._set(evidence=Evidence(link.convex and link._proved, declared, obstacle))
        self._set(**_constants(link, self.rows, self.y, self.domain, self.l2))

    def _with_rows(self, data: Any) -> Self:
        x, y = data
        rows, y = _checked(self.link, x, y, self.intercept)
        if rows.shape[1] != self.w0.size:
            sizes = rows.shape[1] - self.intercept, self.w0.size - self.intercept
            raise ValueError("x has {} features, but the problem has {}".format(*sizes))
        rows, y = _cast((rows, y), self.w0.dtype)
        return self._replace(data=(rows, y), squares=_squares(rows), weights=None, thresholds=None)

    def _ridge(self, w: Array) -> Any:
        return 0.0 if self.l2 is None else self.l2 / 2 * jnp.sum(w * w)

    def pointwise(self, w: Array, z: PyTree) -> Array:
        return self.link.formula(total(z[0] * w), z[1]) + self._ridge(w)

    def example(self, item: Array) -> PyTree:
        if isinstance(self.rows, DenseRows):
            return take((self.x, self.y), item)
        return self.rows.dense(item), at(self.y, item)

    def mean_loss(self, w: Array, drawn: Drawn | None = None) -> Array:
        if jnp.shape(w) != self.w0.shape:
            raise ValueError(f"w must have shape {self.w0.shape}, got {jnp.shape(w)}")
        if drawn is not None:
            return self.value_and_grad(w, drawn)[0]
        return self.average(self.link.formula(self.rows @ w, self.y)) + self._ridge(w)

    def losses(self, w: Array) -> Array:
        return self.link.formula(self.rows @ w, self.y) + self._ridge(w)

    def value_and_grad(self, w: Array, drawn: Drawn | None = None) -> tuple[Array, Array]:
        if drawn is None:
            rows, y = self.data
            scores, share = rows @ w, 1 / self.size if self.weights is None else self.weights
        else:
            x, y = over_batch(self.example, drawn.items)
            rows = DenseRows(x)
            scores = total(x[0] * w)[None] if len(y) == 1 else rows @ w
            share = (1 if drawn.scale is None else drawn.scale) / len(y)
        slopes = (share * self.link.slope(scores, y)).astype(w.dtype)
        grad = slopes[0] * x[0] if drawn and len(y) == 1 else rows.combine(slopes)
        value = jnp.sum(share * self.link.formula(scores, y)) + self._ridge(w)
        return value, grad if self.l2 is None else grad + self.l2 * w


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
) -> LinearProblem:
    """The problem of minimising the mean of loss(<w, x>, y) + l2 / 2 * norm(w)^2 + penalty(w).

    `x` is an array or a SciPy sparse matrix, which stays sparse. An intercept is the last entry of
    w: it belongs to a column of ones, so the domain, `l2` and the penalty all act on it.

    >>> from jaxconvex.problems.losses import hinge
    >>> problem = linear_problem(hinge, [[3.0, 4.0]], [1], domain=sets.Ball(2.0))
    >>> float(problem.lipschitz), float(problem.radius)
    (5.0, 2.0)
    """
    if not isinstance(loss, Loss):
        raise TypeError(f"loss must be a jaxconvex.losses.Loss, got {loss!r}; or use Problem")
    rows, y = _checked(loss, x, y, intercept)
    dtype = rows.values.dtype
    w0 = np.zeros(rows.shape[1], dtype) if w0 is None else arguments.arrays("w0", w0).astype(dtype)
    if w0.shape != rows.shape[1:]:
        raise ValueError(f"w0 must have shape {rows.shape[1:]}, got {w0.shape}")
    l2 = arguments.positive("l2", l2, or_zero=True)
    problem = object.__new__(LinearProblem)
    problem._assemble(loss, (rows, y), w0, domain, penalty, weights)
    problem._set(link=loss, intercept=bool(intercept), squares=_squares(rows))
    problem._set(l2=l2 if arguments.is_traced(l2) or l2 else None)
    problem._derive()
    return problem


def _checked(link: Loss, x: Any, y: Any, intercept: bool) -> tuple[Rows, Array]:
    rows = as_rows(x, intercept)
    y = arguments.arrays("y", y if isinstance(y, jax.Array) else np.asarray(y))
    if y.shape != rows.shape[:1]:
        raise ValueError(f"y must have shape {rows.shape[:1]}, one for each row, got {y.shape}")
    link.check_labels(y)
    if link.margin and arguments.is_traced(y):
        y = jnp.where(jnp.abs(y) == 1, y, jnp.nan)
    return rows, y.astype(rows.values.dtype)


def _cast(tree: PyTree, dtype: Any) -> PyTree:
    return jax.tree.map(lambda a: a.astype(dtype) if a.dtype.kind == "f" else a, tree)


@jax.jit
def _squares(rows: Rows) -> Array:
    return rows.squares()


@jax.jit(static_argnums=0)
def _constants(link: Loss, rows: Rows, y: Array, domain: sets.ConvexSet, l2: Any) -> dict[str, Any]:
    underflow = rows.shape[1] * jnp.finfo(y.dtype).tiny * jnp.any(rows.values != 0)
    norms = jnp.sqrt(rows.squares() + underflow)
    largest = domain.farthest(jnp.zeros(rows.shape[1], y.dtype))
    # A convex link has its largest value and slope at an end of the interval of scores.
    ends = jnp.where(norms == 0, 0, largest * norms) * jnp.array([[-1], [1]], y.dtype)
    slopes, values = jnp.abs(link.slope(ends, y)).max(0), link.formula(ends, y)
    known = jnp.isfinite(values).all() & jnp.isfinite(largest) & link.convex
    slopes = jnp.where(known & (link.lipschitz == np.inf), slopes, link.lipschitz)
    high = jnp.where(known, values.max(), jnp.inf)
    l2, pull = (0.0, 0.0) if l2 is None else (l2, jnp.where(l2 == 0, 0, l2 * largest))
    return dict(
        lipschitz=jnp.where(norms == 0, 0, slopes * norms).max() + pull,
        smoothness=jnp.where(norms == 0, 0, link.smoothness * norms**2).max() + l2,
        strong_convexity=l2 if link.convex else 0.0,
        loss_range=(0.0, high + jnp.where(pull == 0, 0, pull * largest / 2)),
    )
