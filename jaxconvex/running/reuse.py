"""A run for inspection, in which the problem's side of each question is traced only once.

A user's method is traced at every call, since a value that it reads may have changed. Most of that
trace is the loss's gradient and the projection, which cannot change: a problem's functions are
fixed when it is built.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxconvex.core.compiling import KEPT
from jaxconvex.core.jaxprs import REUSED
from jaxconvex.core.precision import is_switched
from jaxconvex.core.randomness import IN_LOSS
from jaxconvex.core.trees import PyTree
from jaxconvex.methods.oracle import Oracle
from jaxconvex.problems.draws import Drawn
from jaxconvex.problems.problem import Problem
from jaxconvex.running.driver import Run


def run_type(problem: Problem) -> type[Run]:
    """The kind of run to inspect. A user's own set or penalty is read afresh, as a method is."""
    return Run if problem.has_own_limits else _ReusingRun


class _ReusingRun(Run):
    def oracle(self, t: Array, drawn: Drawn | None = None) -> Oracle:
        return _ReusingOracle(**vars(super().oracle(t, drawn)))

    @property
    def start(self) -> PyTree:
        return _reused(_start, self.problem)


def _start(problem: Problem) -> PyTree:
    return problem.start


class _ReusingOracle(Oracle):
    def _ask(self, w: PyTree, drawn: Drawn | None) -> tuple[Array, PyTree]:
        with jax.named_scope(IN_LOSS):
            return _reused(Oracle._ask, self._plain, w, drawn)

    def value(self, w: PyTree) -> Array:
        with jax.named_scope(IN_LOSS):
            return _reused(Oracle.value, self._plain._replace(drawn=self.drawn), w)

    def project(self, w: PyTree) -> PyTree:
        if self.problem.domain.is_whole_space:
            return w
        return _reused(Oracle.project, self._plain, w)

    @property
    def _plain(self) -> Oracle:
        """One that holds the problem alone, so that no answer seems to depend on the key."""
        return Oracle(self.problem, t=None, horizon=None)  # type: ignore[arg-type]


def _reused(f: Callable[..., Any], *args: Any) -> Any:
    """`f(*args)`, as a call of a jaxpr that is traced once for arguments like these."""
    leaves, structure = jax.tree.flatten(args)
    shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
    return _jitted(f, structure, shapes, is_switched())(*leaves)


@functools.lru_cache(maxsize=KEPT)
def _jitted(f: Callable[..., Any], structure: Any, *_: Any) -> Callable[..., Any]:
    def of_leaves(*leaves: Any) -> Any:
        return f(*jax.tree.unflatten(structure, leaves))

    of_leaves.__name__ = REUSED
    return jax.jit(of_leaves)
