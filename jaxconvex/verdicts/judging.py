"""From the runs at one horizon to a verdict."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator

import jax
import numpy as np
from jax import Array, lax

from jaxconvex.certificates.optimum import Optimum
from jaxconvex.certificates.ranges import risk_range
from jaxconvex.claims.bound import Bound, first_step
from jaxconvex.core.trees import PyTree, all_finite, widen
from jaxconvex.maths import intervals, sets
from jaxconvex.methods.base import Method, Status
from jaxconvex.problems.problem import Problem
from jaxconvex.running.calls import is_random
from jaxconvex.running.layout import risk_entries
from jaxconvex.running.trials import chunks
from jaxconvex.verdicts.report import Check, Verdict

_ULPS = 16
"""The rounding allowance, in units of rounding of the figures compared."""

_FAIR_SHARE = 1e-3
"""An allowance may turn a tie into "holds" only while it is this small a part of the bound."""


def decide(bound: float, lower: float, upper: float, allowance: float) -> Verdict:
    """The verdict on a quantity that lies in [lower, upper]."""
    if lower > bound + allowance:
        return Verdict.VIOLATED
    slack = allowance if allowance <= _FAIR_SHARE * abs(bound) else -allowance
    return Verdict.HOLDS if upper <= bound + slack else Verdict.INCONCLUSIVE


@dataclasses.dataclass
class Experiment:
    """One bound, method and horizon. `error` is for each of the two confidence limits."""

    bound: Bound
    limit: float
    problem: Problem
    method: Method
    steps: int
    best: Optimum | None
    error: float
    approximate: bool

    def __post_init__(self) -> None:
        self.random, self.range = is_random(self.problem, self.method), self.bound.quantity.limits
        self.feasible = self.method.feasible or isinstance(self.problem.domain, sets.Whole)
        if self.best and self.random and self.bound.kind == "expectation":
            self.range = risk_range(self.problem, self.method.reach(self.problem, self.steps))
        if self.best and self.feasible and not self.problem.estimates_risk:
            self.range = max(self.range[0], self.best.lower), self.range[1]
        self.ranged = all(map(math.isfinite, self.range))

    def run(self, key: Array, n: int | None, early: bool) -> Check:
        """Add trials until the verdict is decided, where that is valid, or `n` are spent."""
        sequential = self.random and self.bound.kind == "expectation" and self.ranged
        n = (n or 20_000) if sequential else self._fixed_size(n)
        # The looks do not depend on the chunks, so neither does the report.
        look, rows = min(n, 32) if sequential and early else n, np.empty((0, 4))
        with contextlib.closing(chunks(self.problem, self.method, self.steps, n, key)) as source:
            measured = self._measure(source)
            while True:
                parts = [rows]
                while sum(map(len, parts)) < look:
                    parts.append(next(measured))
                rows = np.concatenate(parts)
                check = self._judge(*rows[:look].T)
                if check.verdict != Verdict.INCONCLUSIVE or look == n:
                    return check
                look = min(n, look + look // 4)

    def _fixed_size(self, n: int | None) -> int:
        if not self.random:
            return 1
        if self.bound.delta:  # Four times what a run of no exceedances would need.
            return min(n or 20_000, math.ceil(-4 * math.log(self.error) / self.bound.delta))
        if self.bound.kind == "always":
            return n or 256
        return (n or 1024) if self.approximate else min(n or 256, 256)

    def _measure(self, source: Iterator) -> Iterator[np.ndarray]:
        """For each run: the quantity, whether it may yet grow or shrink, and its rounding error."""
        quantity = self.bound.quantity
        for runs in source:
            leaves = [leaf.reshape(len(runs.value), -1) for leaf in jax.tree.leaves(runs.w)]
            eps = _ULPS * max(float(np.finfo(leaf.dtype).eps) for leaf in leaves)
            values = np.asarray(quantity.of(runs, self.problem))
            if self.best and values.dtype != float and not self.problem.estimates_risk:
                # In float32, terms that cancel can hide more than the whole bound.
                with jax.enable_x64():
                    precise = np.asarray(_risks(self.problem, runs.w))
                values = np.where(np.isfinite(values), precise, values)
            if values.shape != runs.status.shape:
                raise ValueError(f"{quantity.name} must be one number for each run: {values.shape}")
            broken = ~np.isfinite(values) | (runs.status == Status.DIVERGED)
            sound = np.where(broken, 0, values)
            rounding = eps * (np.abs(sound) + abs(self.limit))
            if self.best:
                norms = np.sqrt(sum(np.square(leaf, dtype=float).sum(1) for leaf in leaves))
                rounding += self._swing(eps * np.where(broken, 0, norms), sound - self.best.upper)
            yield np.column_stack(
                [
                    np.where(broken, np.inf, values),
                    runs.status
                    != (runs.status if quantity.final_at is None else quantity.final_at),
                    runs.status == Status.OUT_OF_PRECISION,
                    rounding,
                ]
            )

    def _swing(self, distance: np.ndarray, excess: np.ndarray) -> np.ndarray:
        """How much the risk changes when w moves this far, as it does by being rounded."""
        rho, beta = float(self.problem.lipschitz), float(self.problem.smoothness)
        if math.isfinite(rho):
            return rho * distance
        if math.isfinite(beta):
            return distance * (np.sqrt(2 * beta * np.maximum(excess, 0)) + beta * distance / 2)
        return 0 * distance

    def _judge(
        self, values: np.ndarray, unfinished: np.ndarray, blunt: np.ndarray, rounding: np.ndarray
    ) -> Check:
        least = (self.best.lower, self.best.upper) if self.best else (0.0, 0.0)
        allowance, diverged = float(rounding.max()), int(np.isinf(values).sum())
        estimate, lower, upper, note = self._limits(values, diverged)
        if unfinished.any():
            upper, note = math.inf, "A run had not finished: give it more steps."
        if blunt.any() and self.best:
            lower, note = -math.inf, "The method ran out of precision: use float64."
        lower, upper = lower - least[1] if lower < math.inf else lower, upper - least[0]
        verdict = decide(self.limit, lower, upper, allowance)
        if verdict == Verdict.INCONCLUSIVE and not note:
            note = self._why_undecided(least[1] - least[0], allowance)
        if diverged:
            note = f"{diverged} of the trials diverged, and count as infinite."
        if refutation := self._refutation(values, upper, allowance):
            verdict, note = Verdict.INAPPLICABLE, refutation
        middle = [end for end in least if math.isfinite(end)]
        return Check(
            self.bound.name,
            self.steps,
            len(values),
            verdict,
            self.limit,
            estimate - sum(middle) / len(middle) if middle else None,
            lower,
            upper,
            allowance,
            first_step(self.method, self.problem, self.steps),
            diverged,
            self.approximate
            and self.random
            and not self.ranged
            and self.bound.kind == "expectation",
            note,
        )

    def _limits(self, values: np.ndarray, diverged: int) -> tuple[float, float, float, str]:
        """The estimate, its confidence limits, and a remark."""
        kind, mean, top = self.bound.kind, float(values.mean()), float(values.max())
        if not self.random:
            return top, top, top, ""
        if kind == "expectation":
            if diverged:
                return mean, mean, mean, ""
            if self.ranged:
                return mean, *intervals.mean_limits(values, *self.range, self.error), ""
            if self.approximate:
                note = "The interval is a normal approximation: a rare disaster can escape it."
                return mean, *intervals.normal_limits(values, self.error), note
            note = (
                "No range could be proved, and a rare disaster escapes any sample. Bound the "
                "domain, give loss_range=, or accept approximate=True."
            )
            return mean, -math.inf, math.inf, note
        if self.problem.estimates_risk and self.best:
            return mean, -math.inf, math.inf, "Judging single runs needs the exact risk=."
        if self.bound.delta is None:
            return top, top, top, "An 'always' claim is judged by the worst of the runs made."
        level = float(np.quantile(values, 1 - self.bound.delta, method="inverted_cdf"))
        return level, *intervals.quantile_limits(values, self.bound.delta, self.error), ""

    def _why_undecided(self, gap: float, allowance: float) -> str:
        if gap > 0.1 * abs(self.limit):
            return "The bracket on the least risk is too wide: give the Problem its optimum=."
        if allowance > _FAIR_SHARE * abs(self.limit):
            return "Rounding is not small beside the bound: use float64."
        if self.random:
            return "The interval still holds the bound: more trials may decide."
        return "The bound lies within the bracket's width of the measured value."

    def _refutation(self, values: np.ndarray, upper: float, allowance: float) -> str:
        """What the runs show to be false, of all that was taken for granted."""
        problem, (low, high), finite = self.problem, self.range, values[np.isfinite(values)]
        outside = finite[(finite < low - allowance) | (finite > high + allowance)]
        if outside.size:
            return (
                f"A run gave {outside[0]:.8g}, outside [{low:.8g}, {high:.8g}]: the optimum, a "
                "range or a constant is wrong."
            )
        if self.best and self.feasible and upper < -allowance:
            return "The runs beat the declared optimum."
        if (
            self.best
            and finite.size < values.size
            and not (problem.estimates_risk or _starts(problem))
        ):
            return "No finite subgradient was found at the start: see jaxconvex.subgradient there."
        return ""


@jax.jit
def _risks(problem: Problem, w: PyTree) -> Array:
    lanes = min(max(2**22 // risk_entries(problem), 1), 256)
    return lax.map(widen(problem).risk, widen(w), batch_size=lanes)


@jax.jit
def _starts(problem: Problem) -> Array:
    return all_finite(problem.value_and_grad(problem.start))
