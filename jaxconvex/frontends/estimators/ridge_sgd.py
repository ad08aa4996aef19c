"""SGD on sparse rows with an l2 penalty that spares the intercept.

A proximal step visits every column. This one only shrinks them, which `ScaledSGD` does by changing
one number, so a step costs no more than its row's non-zeros.
"""

from jax import Array, lax

from jaxconvex.certificates.intercept import ExceptIntercept
from jaxconvex.methods.base import Blocks, Method
from jaxconvex.methods.gradient import Descent, DescentState, sgd
from jaxconvex.methods.oracle import Oracle
from jaxconvex.methods.scaled import Scaled, ScaledSGD, Work, scaled_sgd
from jaxconvex.methods.schedules import Schedule
from jaxconvex.problems.problem import Problem
from jaxconvex.problems.rows import SparseRow, SparseRows

_LEAST_SCALE = 2.0**-10
"""The scale at which a block is closed, well before `ScaledSGD` would leave a step pending."""


def ridge_sgd(
    step: float | Array | Schedule, *, output: str = "mean", order: str = "independent"
) -> Method:
    """`sgd`, for a linear problem whose penalty is an `ExceptIntercept` with no l1 term."""
    return RidgeSGD(**vars(sgd(step, output=output, order=order)))


class RidgeSGD(Descent):
    """See `ridge_sgd`."""

    def fast_blocks(self, problem: Problem, in_lanes: bool) -> Blocks | None:
        if not problem.rows.is_sparse:
            return None
        assert isinstance(problem.penalty, ExceptIntercept)
        without_penalty = problem._replace(penalty=None)
        unpenalised = scaled_sgd(self, without_penalty, in_lanes, output=self.output)
        if unpenalised is None:
            return None
        return Shrinking(unpenalised, l2=problem.penalty.net.l2)


class Shrinking(Blocks):
    """Each step of `unpenalised`, followed by the proximal step."""

    unpenalised: ScaledSGD
    l2: Array

    def open(self, state: DescentState, oracle: Oracle) -> Work:
        return self.unpenalised.open(state, oracle)

    def step(self, work: Work, oracle: Oracle) -> Work:
        work = self.unpenalised.step(work, oracle)
        schedule = self.unpenalised.method.step_sizes
        assert schedule is not None
        excess = schedule(oracle.t) * self.l2

        # Dividing the scale by 1 + excess shrinks the intercept too, so its entry grows to match.
        # Taken as a row of one entry, it is changed in place. `at[-1].add` would copy each vector.
        rows = self.unpenalised.rows
        assert isinstance(rows, SparseRows)
        now = work.scaled
        intercept = SparseRow(rows, start=rows.starts[1] - 1, end=rows.starts[1])
        growth = excess * lax.optimization_barrier(intercept.dot(now.vectors[0]))
        vectors = intercept.add(now.shifts(growth, work.mass), now.vectors)
        return work._replace(scaled=Scaled(vectors, now.scale / (1 + excess), now.squared_norm))

    def proceeds(self, work: Work, t: Array) -> Array:
        return self.unpenalised.proceeds(work, t) & (work.scaled.scale > _LEAST_SCALE)

    def close(self, work: Work, oracle: Oracle) -> DescentState:
        return self.unpenalised.close(work, oracle)
