"""The oracle of an instance's problem, asked one point at a time from the host."""

import dataclasses
import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex.core.compiling import compiled
from jaxconvex.core.precision import float64
from jaxconvex.methods.oracle import Oracle
from jaxconvex.problems.problem import Problem


@dataclasses.dataclass(frozen=True)
class CompiledResponder:
    """A `Responder` for a float64 problem, each of whose losses is 0 at its minimiser."""

    problem: Problem

    @functools.cached_property
    def _centre(self) -> np.ndarray:
        return np.asarray(self.problem.minimiser)

    @property
    def start_offset(self) -> np.ndarray:
        return np.asarray(self.problem.w0) - self._centre

    def at(self, offset: np.ndarray, loss: int = 0) -> tuple[float, np.ndarray]:
        count = self.problem.size
        rows = np.array([(loss - 1) % count], np.int32) if loss and count else None
        with float64():
            risk, gradient = _at(self.problem, self._centre + offset, rows)
        _, least = self.problem.optimum
        return float(risk) - float(least), np.asarray(gradient)

    def stepped(self, offset: np.ndarray, size: float) -> np.ndarray:
        with float64():
            point = _stepped(self.problem, self._centre + offset, float(size) or None)
        return np.asarray(point) - self._centre

    def vertex(self, direction: np.ndarray) -> np.ndarray:
        with float64():
            return np.asarray(_vertex(self.problem, direction)) - self._centre


def _oracle(problem: Problem) -> Oracle:
    return Oracle(problem, t=jnp.int32(1), horizon=jnp.int32(1))


@compiled
def _at(problem: Problem, w: Array, rows: Any) -> tuple[Array, Array]:
    drawn = None if rows is None else problem.source.at_rows(rows)
    loss, gradient = problem.value_and_grad(w, drawn)
    return problem.penalised(loss, w), gradient


@compiled
def _stepped(problem: Problem, w: Array, size: Any) -> Array:
    oracle = _oracle(problem)
    return oracle.project(w if size is None else oracle.prox(w, size))


@compiled
def _vertex(problem: Problem, direction: Any) -> Array:
    return _oracle(problem).lmo(direction)
