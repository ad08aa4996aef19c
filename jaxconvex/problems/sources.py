"""Where a problem's losses come from: one objective, rows of data, or a sampler."""

import abc
import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxconvex import analysis
from jaxconvex.analysis.survey import Survey, is_proved_convex, survey_of
from jaxconvex.core import arguments
from jaxconvex.core.control import at, take
from jaxconvex.core.precision import widen
from jaxconvex.core.struct import Struct
from jaxconvex.core.traced import Traced, trace
from jaxconvex.core.trees import PyTree, entries, floating
from jaxconvex.maths.sets import ConvexSet
from jaxconvex.problems import frames, inputs, proving, sparse_data
from jaxconvex.problems.constants import LossConstants
from jaxconvex.problems.draws import Drawn, Sampling, distribution

RISK_DRAWS = 1024
"""How many fresh draws estimate the risk of a sampler whose risk is not known."""

_MOST_ANALYSED = 2**22
"""Rows times entries of w, up to which the mean loss is analysed as well as each row's."""

_MOST_DENSIFIED = 2**24
"""The same, up to which sparse rows are analysed. Past it, a proof is for any row."""


class Source(Struct):
    """A distribution over losses. The defaults are those of a single loss with no rows."""

    names: ClassVar[frames.Names] = ()
    """Those of its data's columns. They stay on the host, so that new ones compile nothing."""

    @abc.abstractmethod
    def pointwise(self, w: PyTree, z: PyTree) -> Array:
        """The loss at one example."""

    @property
    @abc.abstractmethod
    def loss(self) -> Callable[..., Array] | None:
        """The function that the user gave."""

    def derive(self, w0: PyTree, domain: ConvexSet) -> LossConstants:
        """What can be proved of every loss on the domain."""
        return LossConstants()

    @property
    def size(self) -> int:
        """The number of rows."""
        return 0

    @property
    def is_random(self) -> bool:
        """Whether there is anything to draw."""
        return False

    @property
    def estimates_risk(self) -> bool:
        """Whether the risk can only be estimated from draws."""
        return False

    @property
    def is_guarded(self) -> bool:
        """Whether its code must not be vmapped."""
        return False

    @property
    def is_built_on_optimum(self) -> bool:
        """Whether its problem's declared optimum is exact, however its numbers were rounded."""
        return False

    @property
    def linear(self) -> Any:
        """Itself, as a `Linear`, if its losses are those of a linear model, and otherwise None."""
        return None

    def parts(self) -> dict[str, Any]:
        """Those that it has of a problem's data, weights, thresholds, sampler, risk and args."""
        return {}

    def describe(self) -> str:
        """A few words for a problem's repr."""
        return "one objective"

    def risk_entries(self, d: int) -> int:
        """About how many entries the risk of one w holds in memory at once."""
        return d

    @property
    def drawn_entries(self) -> int:
        """The entries that stand for one drawn example."""
        return 1

    @property
    def draw_work(self) -> int:
        """About how many entries' worth of work one draw takes. Choosing a row counts as none."""
        return 0

    @property
    def has_costly_draws(self) -> bool:
        """Whether a draw runs a loop, as one from Student's t does."""
        return False

    def draw(self, sampling: Sampling, key: Array, t: Array) -> Drawn | None:
        """The batches of the steps `t`, which count from 0, along a leading axis."""
        return None

    def draw_one(self, key: Array) -> PyTree:
        """One example z."""
        return None

    def example(self, item: PyTree) -> PyTree:
        """The z that a drawn item stands for."""
        return item

    def rows_of(self, drawn: Drawn | None) -> Array:
        """The indices of a step's rows. A single loss counts as one row."""
        return jnp.zeros(1, jnp.int32)

    def at_rows(self, rows: Array) -> Drawn | None:
        """These rows as a batch."""
        return None

    def every_row(self) -> Drawn:
        """All rows as one batch, scaled so that its mean loss is the expected one."""
        return Drawn(self.rows_of(None))

    def losses(self, w: PyTree) -> Array:
        """The loss of each row."""
        return self.pointwise(w, None)[None]

    def average(self, values: Array) -> Array:
        """The mean of one value for each row, under the weights."""
        return jnp.mean(values)

    def expected_loss(self, w: PyTree) -> Array:
        """The loss averaged over the whole distribution."""
        return self.pointwise(w, None)

    def mean_loss(self, w: PyTree, drawn: Drawn | None = None) -> Array:
        """The loss averaged over a batch, or over the whole distribution."""
        if drawn is None:
            return self.expected_loss(w)
        return self.mean_of(lambda z: self.pointwise(w, z), drawn)

    def mean_of(self, f: Callable[[PyTree], Array], drawn: Drawn | None) -> Array:
        """The mean of `f(z)` over a batch, or over all rows. With no rows, z is None."""
        if drawn is None:
            return self.mean_of(f, self.every_row()) if self.size else f(None)
        values = self.on_examples(f, drawn.items)
        return jnp.mean(values if drawn.scale is None else values * drawn.scale)

    def on_examples(self, f: Callable[[PyTree], Array], items: PyTree) -> Array:
        """`f(z)` for the example that each drawn item stands for."""
        return self.over(lambda item: f(self.example(item)), items)

    @property
    def loss_survey(self) -> Survey:
        """How far the derivative of `pointwise` can be believed."""
        return Survey()

    @property
    def is_proved_convex(self) -> bool:
        """Whether the risk's code alone shows that it is convex, whatever the data may be."""
        return self.loss is None

    def survey(self, drawn: Drawn | None = None) -> Survey:
        """How far the derivative of `mean_loss` can be believed."""
        return self.loss_survey

    def value_and_grad(
        self, w: PyTree, drawn: Drawn | None, domain: ConvexSet, *, by_reading: bool = False
    ) -> tuple[Array, PyTree]:
        """`mean_loss` and a subgradient, which is NaN wherever the value is not finite."""
        value, grad = analysis.value_and_subgradient(
            lambda w: self.mean_loss(w, drawn),
            w,
            found=self.survey(drawn),
            domain=domain,
            by_reading=by_reading,
            rereads=drawn is not None,
        )
        poison = jnp.where(jnp.isfinite(value), 0, jnp.nan)
        return value, jax.tree.map(lambda g: g + poison.astype(g.dtype), grad)

    def over(self, f: Callable[[PyTree], PyTree], items: PyTree) -> PyTree:
        """`f` of each item. A batch of one is unpacked, so that its row is sliced, not gathered."""
        if jax.tree.leaves(items)[0].shape[0] == 1:
            result = f(jax.tree.map(lambda a: a[0], items))
            return jax.tree.map(lambda a: a[None], result)
        return self.each(f, items)

    def each(self, f: Callable[[PyTree], PyTree], items: PyTree) -> PyTree:
        """`vmap`, or a loop where that would run guarded code."""
        if self.is_guarded:
            return lax.map(lambda item: f(item), items)
        return jax.vmap(f)(items)

    def with_rows(self, data: Any, w0: PyTree) -> "Source":
        """The same loss on other data, of equal weight."""
        assert self.loss is not None
        return source_of(self.loss, data, w0)

    def widened(self) -> Self:
        """In float64."""
        return widen(self)


class NoLoss(Source):
    """For a run that only seeks a feasible point, or whose examples come from elsewhere."""

    args: tuple[Any, ...] = ()

    def parts(self) -> dict[str, Any]:
        return {"args": self.args}

    @property
    def loss(self) -> None:
        return None

    def pointwise(self, w: PyTree, z: PyTree) -> Array:
        return jnp.zeros((), jax.tree.leaves(w)[0].dtype)

    def describe(self) -> str:
        return "no loss"


class _OfFunction(Source):
    """A source whose loss is a function that the user wrote."""

    function: Traced

    @property
    def loss(self) -> Callable[..., Array]:
        return self.function.function

    @property
    def is_guarded(self) -> bool:
        return self.function.is_guarded

    @property
    def loss_survey(self) -> Survey:
        return survey_of(self.function)

    @property
    def is_proved_convex(self) -> bool:
        return is_proved_convex(self.function)

    def pointwise(self, w: PyTree, z: PyTree) -> Array:
        return floating(self.function(w, z))

    def _analysed(
        self, w0: PyTree, domain: ConvexSet, *, with_risk: bool, **examples: Any
    ) -> LossConstants:
        """What can be proved of each loss and, `with_risk`, of the smoothness of their mean."""
        if arguments.is_traced((self, w0, domain)):
            return LossConstants()
        constants = proving.loss_constants(self.function, w0, domain, examples)
        is_rough_on_rows = self.size and not constants.smoothness < math.inf
        if is_rough_on_rows or not with_risk:
            return constants
        return constants._replace(risk_smoothness=proving.smoothness(self.mean_loss, w0, domain))


class Objective(_OfFunction):
    """One function `f(w, *args)`."""

    args: tuple[Any, ...]

    @classmethod
    def of(cls, f: Callable[..., Array], w0: PyTree, args: tuple[Any, ...] = ()) -> Self:
        args = jax.tree.map(arguments.owned, tuple(args))
        return cls(inputs.scalar_valued(trace(f, w0, *args)), args)

    def pointwise(self, w: PyTree, z: PyTree) -> Array:
        return floating(self.function(w, *self.args))

    def derive(self, w0: PyTree, domain: ConvexSet) -> LossConstants:
        return self._analysed(w0, domain, with_risk=False, args=self.args)

    def parts(self) -> dict[str, Any]:
        return {"args": self.args}

    def describe(self) -> str:
        return f"objective {self.function!r}"


class Finite(Source):
    """Rows of data, drawn uniformly or in proportion to `weights`."""

    data: PyTree
    weights: Array | None
    thresholds: Array | None

    @property
    def size(self) -> int:
        return sparse_data.arrays_of(self.data)[-1].shape[0]

    @property
    def is_random(self) -> bool:
        return True

    @property
    def shares(self) -> Any:
        """The probability of each row: an array, or one number for all."""
        return 1 / self.size if self.weights is None else self.weights

    def parts(self) -> dict[str, Any]:
        return {"data": self.data, "weights": self.weights, "thresholds": self.thresholds}

    def draw(self, sampling: Sampling, key: Array, t: Array) -> Drawn:
        index = sampling.indices(key, t, self.size, self.thresholds)
        if self.weights is None or sampling.order == "independent":
            return Drawn(index)
        return Drawn(index, self.size * at(self.weights, index))

    def draw_one(self, key: Array) -> PyTree:
        drawn = self.draw(Sampling(), key, jnp.zeros(1, int))
        return self.example(drawn.items[0, 0])

    def rows_of(self, drawn: Drawn | None) -> Array:
        return jnp.arange(self.size, dtype=jnp.int32) if drawn is None else drawn.items

    def at_rows(self, rows: Array) -> Drawn:
        return Drawn(rows)

    def every_row(self) -> Drawn:
        scale = None if self.weights is None else self.size * self.weights
        return Drawn(self.rows_of(None), scale)

    def average(self, values: Array) -> Array:
        return jnp.mean(values) if self.weights is None else jnp.sum(self.weights * values)

    def expected_loss(self, w: PyTree) -> Array:
        return self.average(self.losses(w))

    def named_as(self, data: PyTree) -> Self:
        """With the names of the columns of the frames that it was built from."""
        return self._replace(names=frames.names_of(data))

    def reweighted(self, weights: Any) -> Self:
        """The same rows under other weights."""
        chances, thresholds = distribution(weights, self.size)
        return self._replace(weights=chances, thresholds=thresholds)

    @abc.abstractmethod
    def subset(self, index: np.ndarray) -> Self:
        """These rows alone, of equal weight."""

    def widened(self) -> Self:
        wide = widen(self)
        if wide.weights is None:
            return wide
        chances = np.asarray(wide.weights)  # Rounded, they no longer sum to 1.
        return wide._replace(weights=arguments.owned(chances / chances.sum()))


class Data(Finite, _OfFunction):
    """A function `loss(w, z)` over the rows z of a pytree of arrays."""

    def example(self, item: Array) -> PyTree:
        return take(self.data, item)

    def losses(self, w: PyTree) -> Array:
        return self.over(lambda z: self.pointwise(w, z), self.data)

    def derive(self, w0: PyTree, domain: ConvexSet) -> LossConstants:
        small = self.size * entries(w0) <= _MOST_ANALYSED
        with_risk = small and not self.is_guarded
        return self._analysed(w0, domain, with_risk=with_risk, rows=self.data)

    def describe(self) -> str:
        noun = "rows" if self.size > 1 else "row"
        return f"loss {self.function!r} on {self.size:,} {noun}"

    def risk_entries(self, d: int) -> int:
        return max(self.size * self.function.widest, d)

    def with_rows(self, data: Any, w0: PyTree) -> Source:
        if data is None or callable(data):
            return super().with_rows(data, w0)
        rows = inputs.checked_rows(frames.matched(data, self.names))
        function = inputs.scalar_valued(self.function.suited_to(w0, inputs.like_a_row(rows)))
        return _on_rows(function, rows)._replace(names=self.names)

    def subset(self, index: np.ndarray) -> Self:
        rows = sparse_data.subset(self.data, index)
        return self._replace(data=rows, weights=None, thresholds=None)


class SparseData(Data):
    """The same where some of the arrays are sparse matrices."""

    def example(self, item: Array) -> PyTree:
        return sparse_data.row(self.data, item)

    def on_examples(self, f: Callable[[PyTree], Array], items: Array) -> Array:
        return sparse_data.on_rows(f, self.data, items, in_turn=self.is_guarded)

    def losses(self, w: PyTree) -> Array:
        return self.on_examples(lambda z: self.pointwise(w, z), self.rows_of(None))

    def derive(self, w0: PyTree, domain: ConvexSet) -> LossConstants:
        like = inputs.like_a_row(self.data)
        work = self.size * max(entries(w0), entries(like))
        if work <= _MOST_DENSIFIED and not arguments.is_traced(self):
            rows = sparse_data.densified(self.data)
            return self._analysed(w0, domain, with_risk=False, rows=rows)
        blank = jax.tree.map(lambda z: np.zeros(z.shape, z.dtype), like)
        return self._analysed(w0, domain, with_risk=False, like=blank)

    def risk_entries(self, d: int) -> int:
        return max(self.size, entries(self.data), d)


def _on_rows(function: Traced, rows: PyTree) -> Data:
    kind = SparseData if sparse_data.holds_sparse(rows) else Data
    return kind(function=function, data=rows, weights=None, thresholds=None)


class Sampler(_OfFunction):
    """A function `loss(w, z)` over the values of `sample(key)`, with its exact risk if known."""

    sample: Traced
    risk: Traced | None

    @property
    def is_random(self) -> bool:
        return True

    @property
    def estimates_risk(self) -> bool:
        return self.risk is None

    @property
    def is_guarded(self) -> bool:
        return self.function.is_guarded or self.sample.is_guarded

    def parts(self) -> dict[str, Any]:
        return {"sampler": self.sample.function, "exact_risk": self.risk and self.risk.function}

    def survey(self, drawn: Drawn | None = None) -> Survey:
        return survey_of(self.risk if self.risk and drawn is None else self.function)

    def describe(self) -> str:
        return f"loss {self.function!r} on a sampler"

    def risk_entries(self, d: int) -> int:
        return d * (RISK_DRAWS if self.estimates_risk else 1)

    @property
    def drawn_entries(self) -> int:
        return max(entries(self.sample.results), 1)

    @property
    def draw_work(self) -> int:
        per_entry = 512 if self.has_costly_draws else 32
        return 64 + per_entry * self.drawn_entries

    @property
    def has_costly_draws(self) -> bool:
        return self.sample.has_loop

    def derive(self, w0: PyTree, domain: ConvexSet) -> LossConstants:
        like = jax.tree.map(lambda z: np.zeros(z.shape, z.dtype), self.sample.results)
        return self._analysed(w0, domain, with_risk=self.risk is not None, like=like)

    def draw(self, sampling: Sampling, key: Array, t: Array) -> Drawn:
        def batch(t: Array) -> PyTree:
            keys = jax.random.split(jax.random.fold_in(key, t), sampling.batch)
            return self.each(self.sample, keys)

        return Drawn(self.each(batch, t))

    def draw_one(self, key: Array) -> PyTree:
        return self.sample(key)

    def rows_of(self, drawn: Drawn | None) -> Array:
        raise ValueError("a sampler has no rows: give the problem a finite data set")

    def at_rows(self, rows: Array) -> Drawn:
        return Drawn(self.rows_of(None))

    def expected_loss(self, w: PyTree) -> Array:
        if self.risk is None:
            raise ValueError("the risk of a sampler is unknown: give Problem a risk=")
        return floating(self.risk(w))


def source_of(
    loss: Callable[..., Array],
    data: Any,
    w0: PyTree,
    *,
    weights: Any = None,
    risk: Callable[[PyTree], Array] | None = None,
) -> Source:
    """The source that the arguments of `Problem` describe."""
    if not callable(loss):
        raise TypeError(f"loss must be a function, got {loss!r}")
    if data is not None and not callable(data):
        rows = inputs.checked_rows(data)
        function = inputs.scalar_valued(trace(loss, w0, inputs.like_a_row(rows)))
        return _on_rows(function, rows).named_as(data).reweighted(weights)
    distribution(weights, 0)
    if data is None:
        return Objective.of(loss, w0, () if arguments.takes(loss, 1) else (None,))
    like_a_key = jax.eval_shape(jax.random.key, 0)
    sample = inputs.drawing_from_key(trace(data, like_a_key))
    function = inputs.scalar_valued(trace(loss, w0, sample.results))
    exact_risk = None if risk is None else _for_any_numbers(inputs.scalar_valued(trace(risk, w0)))
    return Sampler(function, sample.with_numbers_as_data(), exact_risk)


def _for_any_numbers(risk: Traced) -> Traced:
    """With its numbers as data, unless what is known of its slopes rests on them."""
    general = risk.with_numbers_as_data()
    return general if survey_of(general) == survey_of(risk) else risk
