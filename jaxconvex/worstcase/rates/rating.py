"""One method on one class, for every T: the best bound that is found, or a proof of a given one."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import sympy

from jaxconvex.core.progress import progress
from jaxconvex.methods.base import Method
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.classes.metrics import DistanceSquared, PerformanceMetric
from jaxconvex.worstcase.combinations import Obstacle
from jaxconvex.worstcase.rates.claims import Claims, Lyapunov
from jaxconvex.worstcase.rates.exact import STEPS, as_quotient
from jaxconvex.worstcase.rates.horizon import HORIZON
from jaxconvex.worstcase.rates.induction import Induction, Inductor
from jaxconvex.worstcase.rates.proof import RateProof
from jaxconvex.worstcase.rates.searching import ACCURACY, PotentialSearch
from jaxconvex.worstcase.rates.signs import Expr, Undecided, by_growth, is_never_negative
from jaxconvex.worstcase.rates.slowest import Slowest, on_parabolas
from jaxconvex.worstcase.sdp.forms import Form
from jaxconvex.worstcase.tracing import programs, symbols
from jaxconvex.worstcase.tracing.programs import VECTOR, Shape
from jaxconvex.worstcase.tracing.subject import check_draws, holds_for_other_shapes


class TooWeak(Obstacle):
    """There is a `proof` for every T, but not of the bound that was asked for."""

    def __init__(self, proof: RateProof) -> None:
        super().__init__(
            f"the best bound that was proved for every T, {proof.rounded()}, is not known to be "
            "under the claim's at every T"
        )
        self.proof = proof


@dataclasses.dataclass
class Rating:
    """What stands in the way of a proof is raised as an `Obstacle`.

    Attributes:
        method: Its numbers may be `Symbolic`.
        constant: What a step finds in `oracle.problem`.
        potential: The user's, as it was given to `quantities.define`.
        only_proposes: Whether no proof will be taken from it, so that it may read the step once.
    """

    method: Method
    family: ProblemClass
    constant: symbols.Constant
    metric: PerformanceMetric
    potential: Callable[..., Any] | None = None
    only_proposes: bool = False

    def __post_init__(self) -> None:
        self._definitions = list(filter(None, [self.metric.function, self.potential]))
        self._search = functools.cache(self._search_of)

    # Reading

    @functools.cached_property
    def _digits(self) -> dict[float, float]:
        if self.only_proposes:
            return {}
        return programs.lost_digits(self.method, self.family, self.constant, self._definitions)

    def _read(
        self, rescales: bool, shape: Shape = VECTOR, *, steps_only: bool = False
    ) -> tuple[Induction, Form | None]:
        """With `steps_only`, the user's quantity and potential are left out."""
        definitions, metric = self._definitions, self.metric
        if steps_only and definitions:
            definitions, metric = [], DistanceSquared()
        traced = programs.trace(self.method, self.family, self.constant, shape, definitions)
        inductor = Inductor(
            traced, self.method.sampling, self.family, metric, self._digits, rescales
        )
        return inductor.read(), inductor.potential

    def _search_of(self, rescales: bool) -> PotentialSearch:
        induction, potential = self._read(rescales)
        check_draws(self.method, self.family, induction.step)
        is_for_any_shape = self.only_proposes or (
            self._holds_for_other_shapes(induction, rescales)
            and self._is_same_quantity_on_matrices(induction, rescales)
        )
        if not is_for_any_shape:
            induction = induction._replace(
                step=dataclasses.replace(induction.step, for_vectors=True)
            )
        claims = Claims(induction, self.family, self.metric.name)
        return PotentialSearch(claims, potential and claims.users(potential))

    def _holds_for_other_shapes(self, induction: Induction, rescales: bool) -> bool:
        if not self.method.has_own_code:
            return True
        plain = self._read(rescales, steps_only=True)[0] if self._definitions else induction

        def agrees(shape: Shape) -> bool:
            other, _ = self._read(rescales, shape, steps_only=True)
            pairs = zip(other[:3], plain[:3], strict=True)
            return other.size == plain.size and all(a.agrees_with(b) for a, b in pairs)

        return holds_for_other_shapes(agrees)

    def _is_same_quantity_on_matrices(self, induction: Induction, rescales: bool) -> bool:
        if not self.metric.function:
            return True
        try:
            other, _ = self._read(rescales, "ab")
        except Obstacle:
            return False
        return other.last.endings[0].formula == induction.last.endings[0].formula

    @property
    def _may_rescale(self) -> bool:
        """Whether little is lost by proving the bound for every B at once."""
        family = self.family
        has_only_rho = family.constants().keys() <= {"B", "rho", "sigma", "sigma_star"}
        is_plain = family.convex and not (family.start or family.conditions or self._definitions)
        return has_only_rho and is_plain and {"B", "rho"} <= family.constants().keys()

    @property
    def induction(self) -> Induction:
        return self._search(self._may_rescale).claims.induction

    @functools.cached_property
    def slowest(self) -> Slowest:
        """On parabolas. A method that depends on the horizon has no long run."""
        induction = self.induction
        if self.metric.function or (induction.size is not None and induction.size.has(HORIZON)):
            return Slowest(0.0, None)
        return on_parabolas(self._search(False).claims.induction, self.family)

    # Proving

    @contextlib.contextmanager
    def _searching(self, rescales: bool) -> Iterator[PotentialSearch]:
        search = self._search(rescales)
        with progress("seeking a potential", None) as search.report:
            yield search

    def _proof(self, search: PotentialSearch, found: Lyapunov | None) -> RateProof | None:
        induction = search.claims.induction
        return RateProof(self.family, self.metric.name, induction, found) if found else None

    def check_linear(self) -> None:
        """Raise `Obstacle` unless a linear rate is worth seeking."""
        family, induction = self.family, self.induction
        if not ((family.mu and family.is_smooth) or family.conditions):
            raise Obstacle("a linear rate needs a class with mu and beta, or with conditions")
        if not (induction.is_steady and induction.size is None):
            raise Obstacle("a linear rate needs steps that depend on neither t nor the horizon")

    def least_factor(self, accuracy: float = ACCURACY) -> float | None:
        """The least factor under 1 by which a potential seems to shrink. It proves nothing."""
        lower = self.slowest.factor
        try:
            self.check_linear()
        except Obstacle:
            return None
        if lower >= 1:
            return None
        if self.only_proposes:
            return self._search(False).least_factor(lower, accuracy)
        with self._searching(False) as search:
            return search.least_factor(lower, accuracy)

    @functools.cached_property
    def best(self) -> RateProof:
        """A linear rate if there is one, and otherwise a floor and C over a polynomial."""
        least = self.least_factor()
        with self._searching(self._may_rescale) as search:
            found = None if least is None else search.linear(least)
            if proof := self._proof(search, found or search.sublinear()):
                return proof
        if self.potential:
            raise Obstacle(
                "no weights show that this potential, less a constant or a polynomial in t, never "
                "grows and bounds the quantity"
            )
        raise Obstacle("no potential was found, of degree 2 in the state and in t")

    def proving(self, bound: Expr) -> RateProof:
        """A proof of a bound that is nowhere above this formula in `HORIZON`."""
        size, proof = self.induction.size, None
        if size is None or not size.has(HORIZON):
            with self._searching(False) as search:
                proof = self._proof(search, _directly(search, bound))
        proof = proof or self.best
        if not is_never_negative(bound - proof.bound, HORIZON):
            raise TooWeak(proof)
        return proof


def _directly(search: PotentialSearch, bound: Expr) -> Lyapunov | None:
    """Where the formula is a rational function, or C q^T and a floor."""
    try:
        terms = by_growth(bound, HORIZON)
        rest = as_quotient(sympy.cancel(terms.pop(sympy.S.One, sympy.S.Zero)).subs(HORIZON, STEPS))
        numbers = [as_quotient(x) for term in terms.items() for x in reversed(term)]
    except (Obstacle, Undecided, sympy.PolynomialError):
        return None
    if not terms:
        return search.for_rational(rest)
    is_linear = len(terms) == 1 and isinstance(rest, Fraction) and search.claims.induction.is_steady
    return search.for_linear(numbers[0], numbers[1], rest) if is_linear else None
