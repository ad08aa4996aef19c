"""Where a classifier's error comes from, and why convexity alone does not give learnability."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex.certificates.optimum import optimum
from jaxconvex.certificates.zero_one import least_zero_one
from jaxconvex.core import arguments
from jaxconvex.core.compiling import from_host
from jaxconvex.core.precision import float64
from jaxconvex.counterexamples import checks
from jaxconvex.problems.problem import Problem

__all__ = ["Decomposition", "Defeat", "decompose", "unlearnable"]


class Bracket(NamedTuple):
    """A number known to lie between two limits."""

    lower: float
    upper: float

    def __str__(self) -> str:
        lower, upper = f"{self.lower:.4g}", f"{self.upper:.4g}"
        return lower if lower == upper else f"between {lower} and {upper}"


@dataclasses.dataclass(frozen=True)
class Decomposition:
    """zero_one <= surrogate = approximation + optimisation + estimation.

    Attributes:
        zero_one, surrogate: The two risks of w.
        approximation: The least zero-one risk in the domain.
        optimisation: The least surrogate risk, minus the least zero-one risk.
        estimation: The surrogate risk of w, minus the least.
    """

    zero_one: float
    surrogate: float
    approximation: Bracket
    optimisation: Bracket
    estimation: Bracket

    @property
    def exact(self) -> bool:
        """Whether the least zero-one risk was found, and not only bracketed."""
        return self.approximation.lower == self.approximation.upper

    def __str__(self) -> str:
        return (
            f"zero-one risk {self.zero_one:.4g} <= surrogate risk {self.surrogate:.4g}, made of\n"
            f"  approximation  {self.approximation} ({'exact' if self.exact else 'a bracket'})\n"
            f"  optimisation   {self.optimisation}\n"
            f"  estimation     {self.estimation}"
        )


@from_host()
def decompose(problem: Problem, w: Any, *, seconds: float = 5.0) -> Decomposition:
    """Split the surrogate risk of `w`, which bounds its zero-one risk, into three terms.

    The least zero-one risk is NP-hard. The search for it stops after about `seconds`, and what it
    has proved by then is a bracket. A score of 0 is a mistake, and any positive score is right.

    Args:
        problem: From `linear_problem`, with a loss that lies above the zero-one loss.
        w: A point of its domain.
        seconds: For the search.

    >>> problem = jc.linear_problem(jc.losses.hinge, np.ones((4, 1)), [1, 1, 1, -1])
    >>> print(jc.decompose(problem, [1.0]).approximation)
    0.25
    """
    if not (isinstance(problem, Problem) and problem.source.linear):
        raise TypeError("decompose needs a problem made by linear_problem")
    seconds, link = arguments.positive("seconds", seconds), problem.link
    if not link.margin:
        raise ValueError(f"decompose needs a classification loss, got {link.name}")
    if (dip := checks.above_zero_one(link.formula)).found:
        raise ValueError(f"the {link.name} loss is {dip}; use one such as hinge or logistic2")
    w = arguments.arrays("w", w, floating=True)
    if jnp.shape(w) != problem.w0.shape:
        raise ValueError(f"w must have shape {problem.w0.shape}, got {jnp.shape(w)}")
    if not problem.domain.contains(w):
        raise ValueError("w must lie in the problem's domain: project it first")

    best = optimum(problem)
    z = _signed_rows(problem)
    w = np.asarray(w, float)
    weights = np.ones(z.shape[0]) if problem.weights is None else np.asarray(problem.weights, float)
    weights = weights / weights.sum()
    low, high = least_zero_one(z, weights, problem.domain, [w, np.asarray(best.w, float)], seconds)
    with float64():
        risk = float(problem.widened().risk(w))
    least = Bracket(max(float(best.lower), 0), min(float(best.upper), risk))
    return Decomposition(
        zero_one=float(weights[z @ w <= 0].sum()),
        surrogate=risk,
        approximation=Bracket(low, high),
        optimisation=Bracket(max(least.lower - high, 0), max(least.upper - low, 0)),
        estimation=Bracket(risk - least.upper, max(risk - least.lower, 0)),
    )


def _signed_rows(problem: Problem) -> Any:
    """The rows y x as a float64 SciPy sparse array."""
    from scipy import sparse

    rows = sparse.csr_array(problem.rows.to_host())
    return sparse.diags_array(np.asarray(problem.y, float)) @ rows


@dataclasses.dataclass(frozen=True, eq=False)
class Defeat:
    """The distribution of the pair on which a learner does worse.

    Attributes:
        distribution: "D1" or "D2".
        mu: The pair's parameter.
        bound: The excess risk that counts as failure on this distribution.
        excess: The exact excess risk of the learner's answer to each sample.
    """

    distribution: str
    mu: float
    bound: float
    excess: np.ndarray = dataclasses.field(repr=False)

    @property
    def failures(self) -> int:
        """How many samples gave an excess of at least `bound`."""
        return int(np.sum(self.excess >= self.bound))

    def __str__(self) -> str:
        return (
            f"on {self.distribution} (mu = {self.mu:.3g}) the excess risk was at least "
            f"{self.bound:.4g} for {self.failures} of {len(self.excess)} samples"
        )


def unlearnable(
    learner: Callable[[Array, Array], Any], m: int, *, key: Array, trials: int = 100
) -> Defeat:
    """Defeat a learner of one weight under the squared loss, whatever its sample size m.

    With mu = ln(100/99) / (2 m), D2 always gives (x, y) = (mu, -1); D1 gives (1, 0) with
    probability mu and (mu, -1) otherwise. They yield the same sample at least 99% of the time. An
    answer below -1 / (2 mu) has excess risk at least 1 / (4 mu) - 1 on D1, and any other at least
    1/4 on D2.

    Args:
        learner: `learner(x, y) -> w`, for arrays of shapes (m, 1) and (m,).
        m: The sample size.
        key: For the samples.
        trials: How many samples of each distribution.

    >>> print(jc.unlearnable(lambda x, y: 0.0, 10, key=jax.random.key(0)))
    on D2 (mu = 0.000503) the excess risk was at least 0.25 for 100 of 100 samples
    """
    m, trials = arguments.count("m", m), arguments.count("trials", trials)
    mu = math.log(100 / 99) / (2 * m)
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))  # float32 would blur mu.

    def answer(rare: np.ndarray) -> float:
        x, y = np.where(rare, 1, mu)[:, None], np.where(rare, 0.0, -1.0)
        w = np.asarray(learner(jnp.asarray(x), jnp.asarray(y)))
        return arguments.number("the learner's answer", w.item() if w.size == 1 else w)

    def against(name: str, chance: float, bound: float) -> Defeat:
        w = np.array([answer(rng.random(m) < chance) for _ in range(trials)])
        curvature = chance + (1 - chance) * mu**2
        return Defeat(name, mu, bound, curvature * (w + (1 - chance) * mu / curvature) ** 2)

    pair = against("D1", mu, 1 / (4 * mu) - 1), against("D2", 0, 1 / 4)
    return max(pair, key=lambda defeat: defeat.failures)
