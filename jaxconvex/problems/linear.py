"""Linear models: a loss of the score <w, x>, with constants in closed form."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex import analysis
from jaxconvex.analysis.smoothing import smooth_max, smoothed
from jaxconvex.analysis.survey import Survey, survey_of
from jaxconvex.core import arguments
from jaxconvex.core.compiling import compiled
from jaxconvex.core.control import at, take
from jaxconvex.core.precision import as_written
from jaxconvex.core.struct import Struct, static
from jaxconvex.core.sums import LONGEST
from jaxconvex.core.traced import Traced, trace
from jaxconvex.core.trees import PyTree, total
from jaxconvex.maths.kinks import l2_norm
from jaxconvex.maths.sets import ConvexSet, Whole
from jaxconvex.problems import frames, losses
from jaxconvex.problems.constants import Evidence, LossConstants
from jaxconvex.problems.draws import Drawn
from jaxconvex.problems.rows import DenseRows, Rows, as_rows
from jaxconvex.problems.sources import Finite


class Link(Struct):
    """A `Loss` inside a problem. A user's formula is fixed as it was when that was built."""

    loss: losses.Loss = static()
    own: Traced | None

    @classmethod
    def of(cls, loss: losses.Loss, dtype: Any) -> Self:
        number = jax.ShapeDtypeStruct((), dtype)
        return cls(loss, None if loss.is_built_in else trace(loss.formula, number, number))

    def __call__(self, score: Array, y: Array) -> Array:
        if self.own is None:
            return self.loss.formula(score, y)
        return jnp.vectorize(self.own)(score, y)

    def slope(self, score: Array, y: Array, *, by_reading: bool = False) -> Array:
        """The subgradient in the score, elementwise."""
        if self.own is None:
            return jax.grad(lambda score: jnp.sum(self.loss.formula(score, y)))(score)
        return analysis.value_and_subgradient(
            lambda score: jnp.sum(self(score, y)), score, found=self.survey, by_reading=by_reading
        )[1]

    @property
    def survey(self) -> Survey:
        """How far `slope` can be believed."""
        return Survey() if self.own is None else survey_of(self.own)

    def kink(self, y: Array) -> Array:
        """The score at which a loss of two lines is 0."""
        assert self.loss.kink is not None
        return as_written(self.loss.kink)(y)

    def smoothed(self, dtype: Any) -> Callable[[Array, Array, Array], Array] | None:
        """The loss of one score, label and width, as `analysis.smoothing` rounds it, if it can."""
        if self.loss.kink is not None:
            return self._two_lines
        number = jax.ShapeDtypeStruct((), dtype)
        found = None if self.own is None else smoothed(self.own, number, number)
        return None if found is None else found.f

    def _two_lines(self, score: Array, y: Array, width: Array) -> Array:
        kink = self.kink(y)
        away = 1 + jnp.abs(kink)
        left = self.slope(kink - away, y)
        right = self.slope(kink + away, y)
        return smooth_max(left * (score - kink), right * (score - kink), width)


class Linear(Finite):
    """The losses link(<w, x>, y) + l2 / 2 * norm(w)^2. `data` is (rows, y); `l2` may be None."""

    link: Link
    l2: Any
    intercept: bool = static()

    @classmethod
    def of(cls, loss: losses.Loss, x: Any, y: Any, *, intercept: bool, l2: Any) -> Self:
        rows, y = _checked(loss, x, y, intercept)
        l2 = arguments.positive("l2", l2, or_zero=True)
        return cls(
            data=(rows, y),
            weights=None,
            thresholds=None,
            link=Link.of(loss, y.dtype),
            l2=l2 if arguments.is_traced(l2) or l2 else None,
            intercept=bool(intercept),
        ).named_as((x, y))

    @property
    def linear(self) -> Self:
        return self

    @property
    def loss(self) -> losses.Loss:
        return self.link.loss

    @property
    def rows(self) -> Rows:
        return self.data[0]

    @property
    def y(self) -> Array:
        return self.data[1]

    @property
    def ridge(self) -> Any:
        """`l2` as a number."""
        return 0.0 if self.l2 is None else self.l2

    def describe(self) -> str:
        noun = "rows" if self.size > 1 else "row"
        if self.rows.is_sparse:
            noun = f"sparse {noun}"
        parts = [f"linear {self.loss.name} loss on {self.size:,} {noun}"]
        if self.intercept:
            parts.append("an intercept")
        if self.l2 is not None:
            parts.append(f"l2={self.l2}")
        return ", ".join(parts)

    def risk_entries(self, d: int) -> int:
        held = self.rows.values.size if self.rows.is_sparse else self.size
        return max(held, d)

    def _penalised(self, values: Array, w: Array) -> Array:
        if self.l2 is None:
            return values
        return values + self.l2 / 2 * jnp.sum(w * w)

    def pointwise(self, w: Array, z: PyTree) -> Array:
        x, y = z
        return self._penalised(self.link(total(x * w), y), w)

    def example(self, item: Array) -> PyTree:
        if self.rows.is_sparse:
            return self.rows.dense(item), at(self.y, item)
        return take((self.rows.values, self.y), item)

    def losses(self, w: Array) -> Array:
        return self._penalised(self.link(self.rows @ w, self.y), w)

    def mean_loss(self, w: Array, drawn: Drawn | None = None) -> Array:
        if jnp.shape(w) != self.rows.shape[1:]:
            raise ValueError(f"w must have shape {self.rows.shape[1:]}, got {jnp.shape(w)}")
        if drawn is not None:
            return self.value_and_grad(w, drawn, Whole())[0]
        values = self.link(self.rows @ w, self.y)
        return self._penalised(self.average(values), w)

    @property
    def loss_survey(self) -> Survey:
        return self.link.survey

    def value_and_grad(
        self, w: Array, drawn: Drawn | None, domain: ConvexSet, *, by_reading: bool = False
    ) -> tuple[Array, Array]:
        if drawn is None:
            value, grad = self._over_rows(w, self.rows, self.y, self.shares, by_reading)
        elif len(drawn.items) == 1 and not self.rows.is_sparse:
            value, grad = self._at_one_row(w, drawn)
        else:
            x, y = self.over(self.example, drawn.items)
            shares = (1 if drawn.scale is None else drawn.scale) / len(y)
            value, grad = self._over_rows(w, DenseRows(x), y, shares, by_reading)
        value = self._penalised(value, w)
        if self.l2 is not None:
            grad = grad + self.l2 * w
        return value, grad

    def _over_rows(
        self, w: Array, rows: Rows, y: Array, shares: Any, by_reading: bool
    ) -> tuple[Array, Array]:
        scores = rows @ w
        slopes = self.link.slope(scores, y, by_reading=by_reading)
        weighted = (shares * slopes).astype(w.dtype)
        value = jnp.sum(shares * self.link(scores, y))
        return value, rows.combine(weighted)

    def _at_one_row(self, w: Array, drawn: Drawn) -> tuple[Array, Array]:
        row, y = self.rows.fetch(drawn.items[0], self.y)
        share = 1 if drawn.scale is None else drawn.scale[0]
        score = row.dot(w)
        slope = (share * self.link.slope(score, y)).astype(w.dtype)
        return share * self.link(score, y), slope * row.read(1)

    def with_rows(self, data: Any, w0: PyTree) -> Self:
        x, y = frames.matched(tuple(data), self.names)
        rows, y = _checked(self.loss, x, y, self.intercept)
        if rows.shape[1] != w0.size:
            added = 1 if self.intercept else 0
            given = rows.shape[1] - added
            wanted = w0.size - added
            raise ValueError(f"x has {given} features, but the problem has {wanted}")
        return self._holding(rows, y, w0.dtype)

    def subset(self, index: np.ndarray) -> Self:
        rows = as_rows(self.rows.to_host()[index], intercept=False)  # They hold its column.
        y = arguments.owned(np.asarray(self.y)[index])
        return self._holding(rows, y, self.y.dtype)

    def _holding(self, rows: Rows, y: Array, dtype: Any) -> Self:
        data = rows._replace(values=rows.values.astype(dtype)), y.astype(dtype)
        return self._replace(data=data, weights=None, thresholds=None)

    def derive(self, w0: PyTree, domain: ConvexSet) -> LossConstants:
        loss = self.loss
        stated = {
            "convex": loss.convex,
            "lipschitz": loss.lipschitz < np.inf,
            "smoothness": loss.smoothness < np.inf,
            "loss_range": True,
        }
        evidence = Evidence(
            convex=loss.convex and loss.is_built_in,
            declared=frozenset(name for name in stated if stated[name] and not loss.is_built_in),
            obstacle=None if loss.convex else f"the {loss.name} loss is not convex",
        )
        return self._closed_forms(domain)._replace(evidence=evidence)

    @compiled
    def _closed_forms(self, domain: ConvexSet) -> LossConstants:
        norms = self._norms()
        farthest = self._farthest(domain)
        largest_slope, highest = self._extremes(norms * farthest)
        ridge_slope = _times(self.ridge, farthest)
        return LossConstants(
            lipschitz=_times(largest_slope, norms).max() + ridge_slope,
            smoothness=_times(self.loss.smoothness, norms**2).max() + self.ridge,
            strong_convexity=self.ridge if self.loss.convex else 0.0,
            loss_range=(0.0, highest + _times(ridge_slope, farthest) / 2),
        )

    def _norms(self) -> Array:
        """The norm of each row, rounded up where its square underflows."""
        tiny = jnp.finfo(self.y.dtype).tiny
        has_entries = jnp.any(self.rows.values != 0)
        underflow = jnp.where(has_entries, self.rows.shape[1] * tiny, 0)
        return jnp.sqrt(self.rows.squares() + underflow)

    def _farthest(self, domain: ConvexSet) -> Array:
        return domain.farthest(jnp.zeros(self.rows.shape[1], self.y.dtype))

    def _extremes(self, reach: Array) -> tuple[Array, Array]:
        """Each row's largest slope, and the highest loss, for scores no larger than `reach`.

        A convex link has both at an end of the interval of scores.
        """
        reach = jnp.where(jnp.isnan(reach), 0, reach)
        ends = reach * jnp.array([[-1], [1]], self.y.dtype)
        values = self.link(ends, self.y)
        is_finite = jnp.isfinite(values).all() & jnp.isfinite(ends).all()
        known = is_finite & self.loss.convex
        slopes = jnp.abs(self.link.slope(ends, self.y)).max(0)
        has_no_constant = self.loss.lipschitz == np.inf
        largest_slope = jnp.where(known & has_no_constant, slopes, self.loss.lipschitz)
        return largest_slope, jnp.where(known, values.max(), jnp.inf)

    def rounding(self, w: Array) -> Array:
        """About the rounding error of the mean loss at `w`, from that of its scores and sums."""
        eps = jnp.finfo(w.dtype).eps
        scores = self.rows @ w
        sizes = self._unsigned() @ jnp.abs(w) + jnp.abs(self.y)
        drift = eps * sizes
        values = self.link(scores, self.y)
        below = self.link(scores - drift, self.y)
        above = self.link(scores + drift, self.y)
        changes = jnp.maximum(jnp.abs(below - values), jnp.abs(above - values))
        risk = self._penalised(self.average(values), w)
        summing = eps * self.size**0.5 * risk
        return self.average(changes) + summing

    def slope_rounding(self, w: Array) -> Array:
        """The same for the norm of the gradient.

        The slope at a rounded score is that of a true tangent, so only the sum of rows errs.
        """
        scores = self.rows @ w
        slopes = self.shares * jnp.abs(self.link.slope(scores, self.y))
        terms = self._unsigned().combine(slopes) + self.ridge * jnp.abs(w)
        # Where the terms are alike, so are their errors, which then add up over one pass of a sum.
        ulps = max(self.size**0.25, min(self.size, LONGEST) / 32)
        return jnp.finfo(w.dtype).eps * ulps * l2_norm(terms)

    def _unsigned(self) -> Rows:
        return self.rows._replace(values=jnp.abs(self.rows.values))

    @compiled
    def largest_entry(self, domain: ConvexSet) -> Array:
        """A bound on the absolute value of every entry of every loss's subgradients."""
        farthest = self._farthest(domain)
        largest_slope, _ = self._extremes(self._norms() * farthest)
        return _times(largest_slope, self.rows.largest()).max() + _times(self.ridge, farthest)

    @compiled
    def risk_curvature(self) -> tuple[Array, Array]:
        """Bounds on the strong convexity and on the smoothness of the mean loss."""
        least, most = self.rows.spectrum(self.shares * jnp.ones_like(self.y))
        flattest = 2.0 if self.loss is losses.squared else 0.0
        ridge = self.ridge if self.loss.convex else 0.0
        return flattest * least + ridge, _times(self.loss.smoothness, most) + self.ridge


def _times(a: Any, b: Any) -> Array:
    """A product of bounds, in which zero times infinity is zero."""
    return jnp.where((a == 0) | (b == 0), 0, a * b)


def _checked(loss: losses.Loss, x: Any, y: Any, intercept: bool) -> tuple[Rows, Array]:
    rows = as_rows(x, intercept)
    y = arguments.array("y", y)
    if y.shape != rows.shape[:1]:
        raise ValueError(f"y must have shape {rows.shape[:1]}, one for each row, got {y.shape}")
    loss.check_labels(y)
    if loss.margin and arguments.is_traced(y):
        y = jnp.where(jnp.abs(y) == 1, y, jnp.nan)
    return rows, y.astype(rows.values.dtype)
