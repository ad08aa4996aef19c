"""What a step may ask."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxconvex.analysis.subgradients import value_and_subgradient, with_subgradient
from jaxconvex.core.randomness import IN_LOSS
from jaxconvex.core.struct import Struct
from jaxconvex.core.trees import PyTree, flat, ravel
from jaxconvex.problems.draws import FOR_METHOD, Drawn
from jaxconvex.problems.problem import Problem


class Oracle(Struct):
    """All that a method knows of the problem. It is the second argument of a step.

    Attributes:
        problem: For its constants, such as `lipschitz`, `distance` and `size`.
        t: The number of this step, from 1. It is 0 in `init`.
        horizon: T, the planned length of the run.
        params: Those given to `method`. They are traced, so new values compile nothing.

    >>> def step(w, oracle):
    ...     return oracle.project(w - oracle.params * oracle.grad(w))
    >>> descent = jc.method(lambda w: w, step, params=0.25)
    >>> float(jc.minimize(jnp.square, 1.0, descent, steps=2).w)
    0.25
    """

    problem: Problem
    t: Array
    horizon: Array
    params: PyTree = None
    seed: Array | None = None
    drawn: Drawn | None = None

    @property
    def key(self) -> Array:
        """A random key that is fresh for each trial and step, and independent of the rows drawn."""
        if self.seed is None:
            raise ValueError("this run draws at random, so it needs key=jax.random.key(seed)")
        return jax.random.fold_in(jax.random.fold_in(self.seed, FOR_METHOD), self.t)

    @property
    def rows(self) -> Array:
        """The indices of this step's rows. A plain objective counts as one row."""
        return self.problem.source.rows_of(self.drawn)

    def value_and_grad(self, w: PyTree) -> tuple[Array, PyTree]:
        """The loss on this step's rows, or on all for a full-batch method, and a subgradient."""
        return self._ask(w, self.drawn)

    def value(self, w: PyTree) -> Array:
        """The loss on this step's rows. Its derivative is the subgradient that `grad` gives."""
        problem, drawn = self.problem, self.drawn
        with jax.named_scope(IN_LOSS):
            return with_subgradient(
                lambda w: problem.mean_loss(w, drawn),
                w,
                found=problem.source.survey(drawn),
                domain=problem.domain,
            )

    def grad(self, w: PyTree) -> PyTree:
        """A subgradient of the loss on this step's rows."""
        return self.value_and_grad(w)[1]

    def grads(self, w: PyTree) -> PyTree:
        """A subgradient for each example of this step, along a leading axis.

        Their mean is `grad(w)`: where rows count by their weights, each is scaled to match.
        """
        source = self.problem.source
        if self.drawn is None and not source.is_random:
            return jax.tree.map(lambda g: g[None], self.grad(w))
        drawn = source.every_row() if self.drawn is None else self.drawn
        singles = jax.tree.map(lambda a: a[:, None], drawn)
        return source.each(lambda one: self._ask(w, one)[1], singles)

    def row_grad(self, w: PyTree, i: Any) -> PyTree:
        """A subgradient of the loss on row `i`, or of the mean over several rows."""
        rows = jnp.asarray(i, jnp.int32).ravel()
        known = jnp.all((rows >= 0) & (rows < max(self.problem.size, 1)))
        drawn = self.problem.source.at_rows(jnp.where(known, rows, 0))
        _, grad = self._ask(w, drawn)
        return jax.tree.map(lambda g: jnp.where(known, g, jnp.nan), grad)

    def full_grad(self, w: PyTree) -> PyTree:
        """A subgradient of the mean loss over the whole distribution."""
        return self._ask(w, None)[1]

    def _ask(self, w: PyTree, drawn: Drawn | None) -> tuple[Array, PyTree]:
        with jax.named_scope(IN_LOSS):
            return self.problem.value_and_grad(w, drawn)

    def project(self, w: PyTree) -> PyTree:
        """The nearest point of the domain, or NaN from infinity, which clipping would hide."""
        domain = self.problem.domain
        if domain.is_whole_space:
            return w
        nan_if_infinite = jax.tree.map(lambda x: x + 0 * x, w)
        return domain.project(nan_if_infinite)

    def prox(self, w: PyTree, step: Any) -> PyTree:
        """The proximal step of the penalty, if there is one. Follow it with `project`."""
        penalty = self.problem.penalty
        return (
            w if penalty is None else penalty.prox_before_projection(self.problem.domain, w, step)
        )

    def penalised(self, value: Array, w: PyTree) -> Array:
        """`value` plus the penalty at `w`."""
        return self.problem.penalised(value, w)

    def lmo(self, g: PyTree) -> PyTree:
        """A point of the domain that minimises <g, .>, or NaN if none does."""
        domain = self.problem.domain
        if not domain.has_support_function:
            raise ValueError(f"lmo needs {type(domain).__name__} to have a _support method")
        slope, restore = ravel(g)
        # The subgradients of a support function are the members that attain it.
        height, member = value_and_subgradient(domain._support, -slope)
        member = flat(domain.project(member))
        return restore(jnp.where(jnp.isfinite(height), member, jnp.nan))
