"""The worst case of a method whose points are fixed combinations of what the oracle returns."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp

from jaxconvex.worstcase.family import ProblemClass
from jaxconvex.worstcase.inequalities import Inequalities
from jaxconvex.worstcase.instances import Instance
from jaxconvex.worstcase.program import Program
from jaxconvex.worstcase.proof import Proof
from jaxconvex.worstcase.realising import realise
from jaxconvex.worstcase.solver import Solved, solve
from jaxconvex.worstcase.subject import Subject
from jaxconvex.worstcase.tracing.watching import Obstacle

_MARGINS = (1e-9, 1e-8, 1e-7, 1e-6, 1e-4)
"""How far inside the cone a proof's remainder is asked to lie, until it passes our check."""

_LARGE = 40
"""With more unknown vectors, the solver seldom achieves the first margin."""

CLOSE = 3e-5
"""A value within this part of the best that is possible ends the search for an instance."""


class Unsolved(Obstacle):
    """The program was posed, but no bound came of it."""


class Setting(NamedTuple):
    """One program: see `Recorder` for `noisy` and `inside`, and `Inequalities` for `steepest`."""

    family: ProblemClass
    noisy: bool = False
    inside: bool = False
    steepest: float | None = None


def slacks(family: ProblemClass) -> tuple[float, ...]:
    """Heights by which a plane may be kept above the others at its point, for rounding's sake."""
    if family.is_smooth:
        return (0.0,)
    eps = float(jnp.finfo(jnp.result_type(float)).eps)
    return (max(eps, 3e-8), max(16 * eps, 1e-6), 3e-5)


class LinearStudy:
    """One method on one class at one horizon. `Obstacle` is raised if it is not linear."""

    def __init__(self, subject: Subject, family: ProblemClass, quantity: str) -> None:
        self.subject, self.family, self.quantity = subject, family, quantity
        self.method = subject.method
        self._read = functools.cache(subject.read)
        self._posed = functools.cache(self._pose)
        self._solved = functools.cache(self._solve)

    @property
    def is_noisy(self) -> bool:
        """Whether the method's gradients may be noisy in this class."""
        return self.method.sampling is not None and self.family.sigma > 0

    def proof(self) -> Proof:
        """Of the least upper bound that passes our check."""
        family, setting = self.family, Setting(self.family, noisy=self.is_noisy)
        rows, program = self._posed(setting)
        if self.is_noisy and self.method.sampling and self.method.sampling.order != "independent":
            raise Obstacle(f"{self.method.sampling.order} rows are not independent draws")
        if rows.run.noises and not family._bounds_noise:
            raise Obstacle(
                "the method draws rows, and smoothness alone does not bound their noise: give the "
                "class its sigma (0 for none), or use full gradients (gd, or batch=None)"
            )
        for margin in _margins(program):
            solved = self._solved(setting, margin, 0.0)
            if solved and program.upper_bound(solved.weights) < math.inf:
                reading = self._read(family, noisy=self.is_noisy, inside=False)
                run = self.subject.vouch(family, reading, noisy=self.is_noisy)
                return Proof(family, self.quantity, run, solved.weights)
        raise Unsolved("the solver found no weights that pass the check")

    def instances(self, upper: float) -> Iterator[tuple[float, Instance]]:
        """Instances with no noise, the best first, each with the most that such can attain.

        Args:
            upper: A bound on the worst case, past which nothing more is tried.
        """
        values: dict[Setting, float] = {}
        ladder = slacks(self.family)
        for setting in self._inner_settings():
            try:
                solved = self._solved(setting, _margins(self._posed(setting)[1])[0], ladder[0])
            except Obstacle:
                continue
            # A later setting is more intricate, so it must do clearly better.
            if solved and all(solved.value > v * (1 + CLOSE / 4) for v in values.values()):
                values[setting] = solved.value
            if solved and solved.value >= upper * (1 - CLOSE):
                break
        for setting in reversed(values):
            rows, program = self._posed(setting)
            for slack in ladder:
                if solved := self._solved(setting, _margins(program)[0], slack):
                    yield solved.value, realise(rows, program, solved, self.family, slack)

    def _inner_settings(self) -> Iterator[Setting]:
        """Parts of the class whose programs can be realised: by no domain, a ball, a hull, a
        cylinder or a penalty."""
        family = dataclasses.replace(self.family, penalty=False, everywhere=True)
        needs_hull = family.is_lipschitz and family.mu > 0
        may_be_whole = not (needs_hull or family._is_bounded)
        limits = [family._slope * k for k in ((1,) if family.is_lipschitz else (1, 8))]
        if may_be_whole:
            whole = dataclasses.replace(family, constrained=False)
            yield Setting(self.family if not (family.constrained or self.family.penalty) else whole)
        elif not needs_hull:
            yield Setting(family, inside=True, steepest=0.0)
        if family.constrained:
            bounded = dataclasses.replace(family, bounded=True)
            yield from (Setting(bounded, steepest=limit) for limit in limits)
        if family.constrained and may_be_whole:
            # Some worst cases are only approached, as the gradient at the minimiser grows.
            far_steeper = [] if family.is_lipschitz else [512 * family._slope]
            yield from (Setting(family, steepest=limit) for limit in limits + far_steeper)
        if self.family.penalty and may_be_whole:
            penalised = dataclasses.replace(whole, penalty=True)
            yield from (Setting(penalised, steepest=limit) for limit in limits)

    def _pose(self, setting: Setting) -> tuple[Inequalities, Program]:
        run = self._read(setting.family, noisy=setting.noisy, inside=setting.inside).run
        rows = Inequalities(run, setting.family, self.quantity, setting.steepest)
        return rows, rows.program()

    def _solve(self, setting: Setting, margin: float, slack: float) -> Solved | None:
        return solve(self._posed(setting)[1], margin=margin, slack=slack)


def _margins(program: Program) -> tuple[float, ...]:
    return _MARGINS[program.size > _LARGE :]
