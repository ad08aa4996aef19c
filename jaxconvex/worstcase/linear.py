"""The worst case of a method whose points are fixed combinations of what the oracle returns."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from jaxconvex.core.progress import progress
from jaxconvex.methods.base import Method
from jaxconvex.worstcase.classes.estimation import Estimation
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.combinations import Combinations, Obstacle
from jaxconvex.worstcase.instances.instance import (
    CLOSE,
    Instance,
    bounds_distance,
    is_confined,
    needs_domain,
)
from jaxconvex.worstcase.instances.interpolated import slacks
from jaxconvex.worstcase.instances.realising import realise, tightening
from jaxconvex.worstcase.instances.restrictions import restricted
from jaxconvex.worstcase.instances.wells import may_have_wells
from jaxconvex.worstcase.proofs.check import NoProof
from jaxconvex.worstcase.proofs.proof import Proof
from jaxconvex.worstcase.sdp.interior import MOST_ROWS
from jaxconvex.worstcase.sdp.program import Program, Solved
from jaxconvex.worstcase.sdp.solving import first_rows, maximise, proposals
from jaxconvex.worstcase.tracing.recording import TooLarge
from jaxconvex.worstcase.tracing.subject import Subject, check_draws

_SHORT = 32
"""With no more unknown vectors, finding every row takes less time than trying instances."""

_DISTANCES = (4, 32, 512)
"""In natural units, how far off the minimiser may lie in an instance of a class with no B."""


class Unsolved(Obstacle):
    """The program was posed, but no bound came of it."""


class Setting(NamedTuple):
    """One program: see `Recorder` for `noisy` and `inside`, and `restricted` for the limits."""

    family: ProblemClass
    noisy: bool = False
    inside: bool = False
    gradient_limit: float | None = None
    distance_limit: float | None = None


class LinearStudy:
    """One method on one class at one horizon. `Obstacle` is raised if it is not linear."""

    def __init__(self, subject: Subject, family: ProblemClass, quantity: str) -> None:
        self.subject, self.family, self.quantity = subject, family, quantity
        self.method = subject.method
        self._read = functools.cache(subject.read)
        self._posed = functools.cache(self._pose)
        self._solved = functools.cache(self._solve)
        self._first: Solved | None = None

    @property
    def is_noisy(self) -> bool:
        """Whether the method's gradients may be noisy in this class."""
        return self.method.sampling is not None and self.family.sigma > 0

    @property
    def _of_proof(self) -> Setting:
        return Setting(self.family, noisy=self.is_noisy)

    def proof(self, attained: Callable[[Combinations], float] | None = None) -> Proof:
        """Of the least upper bound that passes our check.

        Args:
            attained: From the run to the value of some instance, which can spare many rows.
        """
        family = self.family
        estimation, program = self._posed(self._of_proof)
        check_draws(self.method, family, estimation.points.run)
        reading = self._read(family, noisy=self.is_noisy, inside=False)
        run = self.subject.vouch(family, reading, noisy=self.is_noisy)
        is_long = program.size > _SHORT
        self._first = _maximised(
            program, functools.partial(attained, run) if attained and is_long else None
        )
        for weights in proposals(program, self._first):
            proof = Proof(family, self.quantity, run, weights, tuple(program.keys))
            if _bound_of(proof) < math.inf:
                return proof
        raise Unsolved(
            "the solver found no weights that pass the check: the worst case may be infinite"
        )

    def program_of(self, method: Method) -> Program:
        """That of the proof, for a method that differs from its own in floating numbers alone."""
        other = LinearStudy(self.subject.with_numbers_of(method), self.family, self.quantity)
        estimation, program = other._posed(self._of_proof)
        check_draws(other.method, self.family, estimation.points.run)
        return program

    def least_value(self) -> float:
        """The least that the solver thinks the worst case may be. It is known after `proof`."""
        return self._first.value - self._first.error if self._first else math.inf

    def instances(self, upper: float) -> Iterator[tuple[float, Callable[[], Instance | None]]]:
        """Values that instances can attain, the best first, and how to build each.

        They have no noise, unless the run tells their losses apart. A build that fails gives None.

        Args:
            upper: A bound on the worst case, past which nothing more is tried.
        """
        values: dict[Setting, float] = {}
        for setting in self._inner_settings():
            try:
                solved = self._solved(setting, self._slacks(setting)[0])
            except (Obstacle, TooLarge):
                continue
            # A later setting is more intricate, so it must do clearly better.
            if solved and all(solved.value > v * (1 + CLOSE / 4) for v in values.values()):
                values[setting] = solved.value
            if solved and solved.value >= upper * (1 - CLOSE):
                break
        for setting in reversed(values):
            for slack in self._slacks(setting):
                if solved := self._solved(setting, slack):
                    yield solved.value, functools.partial(self._realised, setting, solved, slack)

    def _slacks(self, setting: Setting) -> tuple[float, ...]:
        estimation, _ = self._posed(setting)
        return slacks(self.family, has_vertices=bool(estimation.points.vertices))

    def _realised(self, setting: Setting, solved: Solved, slack: float) -> Instance | None:
        estimation, program = self._posed(setting)
        try:
            instance = realise(estimation, program, solved, setting.family, slack)
            return dataclasses.replace(instance, family=self.family).fitted()
        except (ValueError, ArithmeticError):
            return None

    def _inner_settings(self) -> Iterator[Setting]:
        """Parts of the class whose programs can be realised."""
        family = self.family
        if family.quadratic or family.conditions:
            return
        settings = list(_convex_settings(dataclasses.replace(family, convex=True)))
        if may_have_wells(family):
            settings.insert(0, Setting(_whole(family)))
        for setting in settings:
            if not bounds_distance(family):
                yield from (setting._replace(distance_limit=k * family.length) for k in _DISTANCES)
            elif setting == Setting(family) and family.n:
                yield self._of_proof  # Its rows are told apart, so it has no other noise.
            else:
                yield setting

    def _pose(self, setting: Setting) -> tuple[Estimation, Program]:
        family, _, _, gradient_limit, distance_limit = setting
        run = self._read(family, noisy=setting.noisy, inside=setting.inside).run
        if gradient_limit is None and distance_limit is None:
            estimation = Estimation.of(run, family, self.quantity)
        else:
            assumed = family.online() if self.subject.metric.is_online else family
            limits = gradient_limit or 0.0, distance_limit
            estimation = restricted(run, assumed, self.quantity, *limits)
        return estimation, affordable(estimation, family)

    def _solve(self, setting: Setting, slack: float) -> Solved | None:
        is_solved = setting == self._of_proof and self._first and self._first.is_whole
        if is_solved and not slack:
            return self._first
        _, program = self._posed(setting)
        tighter = program.tightened(tightening(program, slack))
        return _maximised(tighter, looser=self._first if is_solved else None)


def _whole(family: ProblemClass) -> ProblemClass:
    """Its problems with neither a domain nor a penalty."""
    if not family.is_composite:
        return family
    return dataclasses.replace(family, constrained=False, penalty=False, everywhere=True)


def _convex_settings(given: ProblemClass) -> Iterator[Setting]:
    """Those that are realised with no domain, a ball, a hull, a cylinder or a penalty."""
    family = dataclasses.replace(given, penalty=False, everywhere=True)
    may_be_whole = not needs_domain(family)
    limits = [family.slope * k for k in ((1,) if family.is_lipschitz else (1, 8))]
    if may_be_whole:
        yield Setting(_whole(given))
    elif family.is_bounded and not is_confined(family) and 2 * family.B <= family.D:
        yield Setting(family, inside=True, gradient_limit=0.0)
    if family.constrained:
        bounded = dataclasses.replace(family, bounded=True)
        yield from (Setting(bounded, gradient_limit=limit) for limit in limits)
    if family.constrained and may_be_whole and math.inf > family.B:
        # Some worst cases are only approached, as the gradient at the minimiser grows.
        far_larger = [] if family.is_lipschitz else [512 * family.slope]
        yield from (Setting(family, gradient_limit=limit) for limit in limits + far_larger)
    if given.penalty and may_be_whole:
        penalised = dataclasses.replace(_whole(given), penalty=True)
        yield from (Setting(penalised, gradient_limit=limit) for limit in limits)


def _maximised(
    program: Program, attained: Callable[[], float] | None = None, looser: Solved | None = None
) -> Solved | None:
    with progress("solving for the worst case", None) as report:
        return maximise(program, attained, report, looser)


def affordable(estimation: Estimation, family: ProblemClass) -> Program:
    """Its program. Raises `TooLarge` if the solver would have to begin with too many rows."""
    program = estimation.program(family)
    if len(program.keys) > MOST_ROWS and (count := first_rows(program).sum()) > MOST_ROWS:
        raise TooLarge(
            f"at most {MOST_ROWS:,} rows can be solved for, and this run needs {count:,}, since "
            "each draw has one for every earlier vector: take fewer steps"
        )
    return program


def _bound_of(proof: Proof) -> float:
    try:
        return proof.check()
    except NoProof:
        return math.inf
