"""A user's own method, from two or three functions."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxconvex.core import arguments
from jaxconvex.core.precision import as_stepped
from jaxconvex.core.struct import static
from jaxconvex.core.trees import PyTree
from jaxconvex.core.units import stacked
from jaxconvex.methods.base import Method, call_text
from jaxconvex.methods.gradient import gd, sgd
from jaxconvex.methods.optimisers import as_optimiser
from jaxconvex.methods.oracle import Oracle
from jaxconvex.problems.draws import Sampling
from jaxconvex.problems.problem import Problem


class Custom(Method):
    """See `method`."""

    first: Callable[..., PyTree] = static()
    advance: Callable[[PyTree, Oracle], PyTree] = static()
    output: Callable[[PyTree], PyTree] | None = static()
    rows: Sampling | None = static()
    params: PyTree = None

    def init(self, w: PyTree, oracle: Oracle) -> PyTree:
        given = (w,) if arguments.takes(self.first, 1) else (w, oracle)
        return as_stepped(self.first)(*given)

    def step(self, state: PyTree, oracle: Oracle) -> PyTree:
        return as_stepped(self.advance)(state, oracle)

    def answer(self, state: PyTree, oracle: Oracle) -> PyTree:
        w = state if self.output is None else as_stepped(self.output)(state)
        if len({jax.tree.structure(w), jax.tree.structure(oracle.problem.w0)}) > 1:
            raise TypeError("a method whose state is more than w needs output=, from state to w")
        return oracle.project(w)

    @property
    def sampling(self) -> Sampling | None:
        return self.rows

    @property
    def parameters(self) -> PyTree:
        return self.params

    @property
    def has_own_code(self) -> bool:
        return True

    def with_step(self, size: float) -> Method:
        if not jax.tree_util.all_leaves([self.params]) or np.ndim(self.params):
            return super().with_step(size)
        return self._replace(params=size)

    def tunable(self, problem: Problem, steps: int | None) -> Method:
        return super().tunable(problem, steps) if self.params is None else self

    def in_order(self, batch: int | None = None) -> Method:
        if self.rows is None:
            return super().in_order()
        return self._replace(rows=Sampling("cyclic", batch or self.rows.batch))

    def __repr__(self) -> str:
        name = getattr(self.advance, "__name__", type(self.advance).__name__)
        options = self.rows.options() if self.rows else {"batch": "all"}
        return " ".join(call_text("method", step=name, params=self.params, **options).split())


def method(
    init: Callable[..., PyTree],
    step: Callable[[PyTree, Oracle], PyTree],
    output: Callable[[PyTree], PyTree] | None = None,
    *,
    batch: int | None = 1,
    order: str = "independent",
    params: PyTree = None,
) -> Method:
    """A method of your own.

    Args:
        init: `init(w)` or `init(w, oracle)`, which gives the first state from the first iterate.
        step: `step(state, oracle)`, which gives the next state. See `Oracle`.
        output: From a state to the answer, which is then projected on the domain. By default the
            state is the answer.
        batch: Rows for each step. With None, `oracle.grad` is the gradient of the whole risk.
        order: "independent" draws, "shuffled" passes, or "cyclic" passes in the rows' order.
        params: Numbers or arrays that the step reads as `oracle.params`. They are traced, so they
            can be swept, vmapped and differentiated with no new compilation.

    >>> def heavy_ball(state, oracle):
    ...     w, velocity = state
    ...     velocity = 0.5 * velocity - oracle.params * oracle.grad(w)
    ...     return w + velocity, velocity
    >>> mine = jc.method(lambda w: (w, 0 * w), heavy_ball, lambda state: state[0], params=0.25)
    >>> float(jc.minimize(jnp.square, 1.0, mine, steps=2).w)
    0.0
    """
    for name, function in {"init": init, "step": step, "output": output or init}.items():
        if not callable(function):
            raise TypeError(f"{name} must be a function, got {function!r}")

    def own_copy(leaf: Any) -> Any:
        return np.array(leaf) if isinstance(leaf, list | np.ndarray) else leaf

    return Custom(
        first=init,
        advance=step,
        output=output,
        rows=None if batch is None else Sampling(order, batch),
        params=jax.tree.map(own_copy, stacked(params), is_leaf=arguments.is_list_of_numbers),
    )


def as_method(given: Any, *, draws: bool) -> Method:
    """A method, or an optax optimiser as the update of SGD (of `gd` if nothing is drawn)."""
    if optimiser := as_optimiser(given):
        return sgd(optimiser) if draws else gd(optimiser)
    if not isinstance(given, Method):
        hint = f"; call it: {given.__name__}()" if hasattr(given, "__name__") else ""
        raise TypeError(f"method must be a method or an optax optimiser, got {given!r}{hint}")
    return given
