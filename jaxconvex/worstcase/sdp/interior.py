"""An interior-point solver for programs whose rows are a few inner products each.

It follows the central path from an infeasible start, with Mehrotra's predictor and corrector in the
scaling of Nesterov and Todd. For m products of n unknown vectors, a step costs m^2 n + m^3.

Few rows matter, and any of them give a bound. So it begins with some, looks at all the others after
each step, and takes in those that are most broken without starting again.

The Gram matrix G and the remainder Z of the proof are never formed. A basis R is kept in which both
are the same diagonal matrix L, so that G = R L R' and R' Z R = L, and the rows' factors are moved
into it. A vector that is a millionth of the start then loses six digits, where its square in G
would lose twelve. So a tiny worst case is found to a small part of its own size.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxconvex.worstcase.sdp.factored import Factored, Reduced
from jaxconvex.worstcase.sdp.program import Program, Solved

MOST_ROWS = 6000
"""The most that are ever in use. A step then takes some seconds, and 300 MB."""

_MOST_STEPS = 200

_NEAR, _PATIENCE = 1e-4, 4
"""Within this part of the value, it stops once so many steps in a row have brought it no closer."""

_ATTAINED = 4e-7
"""No more rows are needed for a bound within this part of a value that is known to be attained."""

_CENTRAL = 1e-3
"""A point counts as central if each slack times its price is within this part of the others."""

_BLOCK = 128
"""How many rows of the Schur matrix are worked out together, so that they stay in the cache."""

_MOST_WRITTEN_OUT = 10**7
"""The most entries that the rows' matrices may have between them, if they are to be formed."""


class _Iterate(NamedTuple):
    """A point inside the cones, which need not meet the rows.

    Attributes:
        basis, diagonal: R and L.
        prices: One for each slack. Once the multipliers imply them, they are the proof's weights.
        multipliers: One for each row after the objective.
        infeasibility: The part that remains of what the first iterate missed the rows by.
    """

    basis: np.ndarray
    diagonal: np.ndarray
    slacks: np.ndarray
    prices: np.ndarray
    multipliers: np.ndarray
    infeasibility: float = 1.0

    @property
    def vectors(self) -> np.ndarray:
        """The unknown ones, by rows."""
        return self.basis * np.sqrt(self.diagonal)

    @property
    def gap(self) -> float:
        """What lies between the bound and the value, if the rows are met."""
        return float(self.diagonal @ self.diagonal + self.slacks @ self.prices)

    @property
    def barrier(self) -> float:
        """On the central path, each slack times its price is this, as is each entry of L^2."""
        return self.gap / (len(self.diagonal) + len(self.slacks))


class _Direction(NamedTuple):
    """A change of each part of an iterate. The matrices are in its basis."""

    gram: np.ndarray
    slacks: np.ndarray
    remainder: np.ndarray
    prices: np.ndarray
    multipliers: np.ndarray


def follow_path(
    program: Program,
    first_rows: np.ndarray,
    accuracy: float,
    attained: Callable[[], float] | None = None,
    report: Callable[[float], None] = lambda steps: None,
    looser: Solved | None = None,
) -> Solved | None:
    """The most accurate iterate, with the weights of the least bound. None if none gave a bound.

    Args:
        first_rows: A mask of the rows to begin with. It must have every equation.
        accuracy: The part of the value to which it is wanted. Rounding may not allow that.
        attained: Gives a value that the optimum is known to reach. It is asked if a row is broken.
        report: Is told of each step.
        looser: The solution of the same rows with larger limits. Its path is taken up again.
    """
    reduced = Reduced(program)
    if not reduced.is_bounded:
        return None
    floor = functools.cache(lambda: attained() / program.row_units[0] if attained else -math.inf)
    found, start = [], _last_inside(reduced, looser.path) if looser else None
    with np.errstate(all="ignore"), _blas().limit(limits=1):  # Threads would only wait.
        for newton, is_whole in _path(reduced, first_rows, accuracy, floor, start=start):
            report(1)
            if newton.is_proof:
                found.append(_Found.of(newton, is_whole, program.limits))
    if not found:
        return None

    by_bound = sorted(found, key=lambda one: one.bound)
    weights, *safer = ((one.signed @ reduced.sums[one.rows])[1:] for one in by_bound)
    best = min(found, key=lambda one: one.error)
    error = best.error if best.is_whole else max(best.error, best.bound - floor())
    values = reduced.values(best.at.vectors, reduced.spread(best.slack_rows, best.at.slacks))
    return program.solved(weights, best.at.vectors, values)._replace(
        error=error * program.row_units[0],
        is_whole=best.is_whole,
        safer=list(map(program.unscaled, safer)),
        path=found,
    )


def centre(program: Program, first_rows: np.ndarray, blur: float) -> tuple[float, Solved] | None:
    """A smooth stand-in for the optimum, and the point of the central path that gives it.

    It is the least of bound * exp(-k barrier) over all proofs, where the barrier is the sum of the
    logarithms of the weights and of the remainder's eigenvalues. At that proof the gap is the part
    `blur` of the bound. None if the path ends before it.
    """
    reduced = Reduced(program)
    if not reduced.is_bounded:
        return None
    with np.errstate(all="ignore"), _blas().limit(limits=1):
        path = _path(reduced, first_rows, 4 * blur, lambda: -math.inf, goes_on=True)
        central = (one for one, is_whole in path if is_whole and one.is_central(blur))
        if (newton := next(central, None)) is None:
            return None
    at, rows, unit = newton.at, newton.rows, program.row_units[0]
    values = reduced.values(at.vectors, reduced.spread(rows.slack_rows, at.slacks))
    solved = program.solved((newton.signed @ reduced.sums[rows.rows])[1:], at.vectors, values)
    solved = solved._replace(error=at.gap * unit, barrier=at.barrier * unit)
    stretches = np.linalg.svd(at.basis, compute_uv=False)
    logs = np.log(unit * np.append(at.diagonal / stretches**2, at.prices))
    logs[len(stretches) :] -= np.log(program.row_units[rows.slack_rows])
    return newton.bound * unit * math.exp(-blur * logs.mean()), solved


class _Found(NamedTuple):
    """What is kept of an iterate that proves a bound."""

    at: _Iterate
    rows: np.ndarray
    slack_rows: np.ndarray
    signed: np.ndarray
    bound: float
    error: float
    is_whole: bool
    limits: np.ndarray

    @classmethod
    def of(cls, newton: "_Newton", is_whole: bool, limits: np.ndarray) -> "_Found":
        rows = newton.rows.rows, newton.rows.slack_rows
        return cls(newton.at, *rows, newton.signed, newton.bound, newton.error, is_whole, limits)


def _last_inside(reduced: Reduced, path: Sequence[_Found]) -> _Found | None:
    """The last iterate whose slacks can take up the fall of the limits, once they have."""
    for one in reversed(path):
        falls = (one.limits - reduced.program.limits)[one.slack_rows]
        if np.all(falls < one.at.slacks / 2):
            return one._replace(at=one.at._replace(slacks=one.at.slacks - falls))
    return None


@functools.cache
def _blas() -> Any:
    """What sets the number of threads. It knows the libraries that are loaded when it is made."""
    import scipy.linalg  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _path(
    reduced: Reduced,
    first_rows: np.ndarray,
    accuracy: float,
    floor: Callable[[], float],
    goes_on: bool = False,
    start: _Found | None = None,
) -> Iterator[tuple["_Newton", bool]]:
    """The equations at each iterate, and whether it meets the rows that are not in use.

    Args:
        goes_on: Whether to go on centring once it is accurate.
        start: An iterate of an earlier path, which began with the same rows.
    """
    in_use = np.append(True, first_rows)
    in_use[reduced.pivots] = True
    rows = reduced.factored(in_use)
    ones = np.ones(len(rows.slack_rows))
    basis = np.eye(reduced.program.size)[:, rows.left.any(0) | rows.right.any(0)]
    at = _Iterate(basis, np.ones(basis.shape[1]), ones, ones, np.zeros(len(rows.rows) - 1))
    room = np.ones(len(in_use))
    first_misses = reduced.room(at.vectors, room * reduced.has_slack) - room
    if start:
        in_use[start.rows] = True
        rows, at = reduced.factored(in_use), start.at
        room = reduced.room(at.vectors, reduced.spread(rows.slack_rows, at.slacks))

    has_proof, needs_rows, least_error, stalled = False, False, math.inf, 0
    for _ in range(_MOST_STEPS):
        newton = _Newton(rows, at)
        tolerance = accuracy * abs(newton.bound)
        # The slack that each row would have by now, had it been in use from the start.
        earlier, room = room, reduced.room(at.vectors, reduced.spread(rows.slack_rows, at.slacks))
        room -= at.infeasibility * first_misses
        broken = np.flatnonzero(~in_use & (room < -tolerance))
        yield newton, bool(np.all(room[broken] > -newton.error))

        has_proof |= newton.is_proof
        if has_proof and newton.remainder_error > 2:  # From here on, that is all rounding.
            return
        # Until the value is known to a factor of two, a broken row says little.
        if broken.size and newton.error < abs(newton.bound) and not needs_rows:
            needs_rows = newton.bound - newton.error > floor() + _ATTAINED * abs(newton.bound)
        most = min(len(basis), MOST_ROWS - len(rows.rows)) if needs_rows else 0
        added = broken[np.argsort(room[broken])[: max(most, 0)]]
        if added.size:
            in_use[added] = True
            # Each gets room for a few more steps like the one that broke it.
            slacks = 3 * np.maximum(np.abs(earlier), -room)
            rows, at = _enlarged(reduced, in_use, rows, at, slacks)
            newton, least_error = _Newton(rows, at), math.inf
        elif newton.is_proof and newton.error <= tolerance and not goes_on:
            return
        is_near = newton.error < max(_NEAR * abs(newton.bound), tolerance)
        stalled = stalled + 1 if is_near and newton.error > 0.95 * least_error else 0
        least_error = min(least_error, newton.error)
        if stalled == (3 * _PATIENCE if goes_on else _PATIENCE) or not math.isfinite(newton.error):
            return
        try:
            at = newton.next(least_gap=tolerance / 4)
        except np.linalg.LinAlgError:
            return


def _enlarged(
    reduced: Reduced, in_use: np.ndarray, rows: Factored, at: _Iterate, slacks: np.ndarray
) -> tuple[Factored, _Iterate]:
    """With more rows. A new one gets its entry of `slacks`, and the price that is central."""
    more = reduced.factored(in_use)
    slacks, prices = slacks.copy(), at.barrier / slacks
    slacks[rows.slack_rows], prices[rows.slack_rows] = at.slacks, at.prices
    multipliers = reduced.spread(rows.rows[1:], at.multipliers)
    return more, at._replace(
        slacks=slacks[more.slack_rows],
        prices=prices[more.slack_rows],
        multipliers=multipliers[more.rows[1:]],
    )


class _Newton:
    """Newton's equations at one iterate, in its basis.

    Attributes:
        signed: A multiplier for every row, that of the objective being -1.
        bound: What those prove, if `is_proof`.
        error: How far that may be from the optimum.
        remainder_error: How far their remainder is from the iterate's, as a part of that.
    """

    def __init__(self, rows: Factored, at: _Iterate) -> None:
        self.rows, self.at = rows, at
        self.left, self.right = rows.left @ at.basis, rows.right @ at.basis
        self.signed = np.append(-1.0, at.multipliers)
        remainder, prices = self._weighted(self.signed)
        # By how much the iterate misses each of its equations.
        self.row_misses = rows.limits[1:] - self._evaluated(np.diag(at.diagonal), at.slacks)
        self.remainder_miss = remainder - np.diag(at.diagonal)
        self.price_misses = prices - at.prices
        self.bound = float(self.signed @ rows.limits)
        self.error = at.gap + float(np.abs(at.multipliers) @ np.abs(self.row_misses))
        self.remainder_error = float(np.linalg.norm(self._relative(self.remainder_miss)))

    @property
    def is_proof(self) -> bool:
        """Whether the multipliers leave a remainder and prices well inside their cones."""
        return self.remainder_error < 0.5 and bool(np.all(self.price_misses > -self.at.prices / 2))

    def is_central(self, blur: float) -> bool:
        """Whether it is the point of the central path whose gap is this part of its bound."""
        at = self.at
        pairs = np.append(at.diagonal**2, at.slacks * at.prices)
        is_level = np.abs(pairs * len(pairs) / (blur * self.bound) - 1).max() < _CENTRAL
        return bool(is_level and self.is_proof and self.error < (1 + _CENTRAL) * at.gap)

    def next(self, least_gap: float) -> _Iterate:
        """A step towards the optimum shows how far to aim, and what second-order term to expect.

        It aims at no less than `least_gap`, past which digits would be lost for nothing.
        """
        at = self.at
        squares, pairs = np.diag(at.diagonal**2), at.slacks * at.prices
        if at.gap < 3 * least_gap:  # Only centring is left, which Newton's method does best.
            target = at.barrier * least_gap / at.gap
            centring = self._direction(target * np.eye(len(squares)) - squares, target - pairs)
            return self._after(centring, caution=0.9)

        predictor = self._direction(-squares, -pairs)
        forth, back = np.minimum(self._reach(predictor), 1)
        gram, slacks, remainder, prices = self._moved(predictor, forth, back)
        shrinkage = np.clip((np.vdot(gram, remainder) + slacks @ prices) / at.gap, 0, 1)
        exponent = max(1, 3 * min(forth, back) ** 2)
        target = at.barrier * np.clip(least_gap / at.gap, shrinkage**exponent, 1)

        crossed = predictor.gram @ predictor.remainder
        corrector = self._direction(
            target * np.eye(len(squares)) - squares - (crossed + crossed.T) / 2,
            target - pairs - predictor.slacks * predictor.prices,
        )
        return self._after(corrector, caution=0.9 + 0.09 * min(forth, back))

    def _after(self, direction: _Direction, caution: float) -> _Iterate:
        """A full step, or this part of the way to the edge of the cones, in a basis of its own."""
        at = self.at
        forth, back = np.minimum(caution * self._reach(direction), 1)
        gram, slacks, remainder, prices = self._moved(direction, forth, back)
        root = np.linalg.cholesky(gram)
        eigenvalues, axes = np.linalg.eigh(root.T @ remainder @ root)
        diagonal = np.sqrt(eigenvalues)
        basis = at.basis @ (root @ axes / np.sqrt(diagonal))
        multipliers = at.multipliers + back * direction.multipliers
        return _Iterate(
            basis, diagonal, slacks, prices, multipliers, (1 - forth) * at.infeasibility
        )

    def _direction(self, matrix_change: np.ndarray, pair_changes: np.ndarray) -> _Direction:
        """That which meets the equations, and changes G Z and each slack times its price so."""
        from scipy.linalg.lapack import dpotrs

        at = self.at
        both = 2 * matrix_change / np.add.outer(at.diagonal, at.diagonal)
        remainder, prices = self.remainder_miss, self.price_misses
        gram, slacks = both - remainder, (pair_changes - at.slacks * prices) / at.prices
        multipliers = np.zeros_like(at.multipliers)
        for _ in range(2):  # The second pass mends the rounding of the first.
            misses = self._evaluated(gram, slacks) - self.row_misses
            more, _ = dpotrs(self._schur_factor, misses)
            more_remainder, more_prices = self._weighted(np.append(0.0, more))
            multipliers = multipliers + more
            remainder, prices = remainder + more_remainder, prices + more_prices
            gram, slacks = gram - more_remainder, slacks - at.slacks / at.prices * more_prices
        return _Direction(gram, slacks, remainder, prices, multipliers)

    @functools.cached_property
    def _schur_factor(self) -> np.ndarray:
        """Cholesky's, of the inner products of the rows' matrices and of their scaled slacks."""
        from scipy.linalg.lapack import dpotrf

        slacks = self.rows.slacks[1:]
        of_slacks = sparse.coo_array((slacks * (self.at.slacks / self.at.prices)) @ slacks.T)
        for ridge in (1e-15, 1e-13, 1e-11):
            schur = _overlaps(self.left, self.right, self.rows.firsts[1:])
            schur[of_slacks.row, of_slacks.col] += of_slacks.data
            np.fill_diagonal(schur, np.diag(schur) * (1 + ridge))
            factor, failure = dpotrf(schur.T, clean=False, overwrite_a=True)
            if not failure:
                return factor
        return self._factor_of_rows()

    def _factor_of_rows(self) -> np.ndarray:
        """The same from the rows' matrices themselves, which is slower but loses half the digits.

        The many equations of a class of quadratics need it, since their products nearly cancel.
        """
        left, right = self.left, self.right
        i, j = np.triu_indices(left.shape[1])
        if not len(self.at.multipliers) <= len(i) <= _MOST_WRITTEN_OUT / len(left):
            raise np.linalg.LinAlgError("the rows are dependent, to the eye of floating point")
        products = left[:, i] * right[:, j] + left[:, j] * right[:, i]
        products *= np.where(i == j, 1 / 2, math.sqrt(1 / 2))
        matrices = np.add.reduceat(products, self.rows.firsts[:-1])
        slacks = self.rows.slacks @ np.diag(np.sqrt(self.at.slacks / self.at.prices))
        return np.asarray(np.linalg.qr(np.hstack([matrices, slacks])[1:].T, mode="r"))

    def _evaluated(self, gram: np.ndarray, slacks: np.ndarray) -> np.ndarray:
        """Each row after the objective, without its limit."""
        products = np.einsum("ij,ij->i", self.left @ gram, self.right)
        return (np.add.reduceat(products, self.rows.firsts[:-1]) + self.rows.slacks @ slacks)[1:]

    def _weighted(self, signed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The matrix of a weighted sum of the rows, and its coefficient on each slack."""
        halves = np.repeat(signed / 2, np.diff(self.rows.firsts))
        half = self.left.T @ (halves[:, None] * self.right)
        return half + half.T, signed @ self.rows.slacks

    def _relative(self, change: np.ndarray) -> np.ndarray:
        """A change of L, in the units in which L is the identity."""
        roots = np.sqrt(self.at.diagonal)
        return change / np.outer(roots, roots)

    def _reach(self, direction: _Direction) -> np.ndarray:
        """How far the unknowns can move before they leave their cones, and how far the proof."""

        def reach(matrix: np.ndarray, shares: np.ndarray) -> float:
            steepest = min(np.linalg.eigvalsh(self._relative(matrix))[0], shares.min(initial=0))
            return -1 / steepest if steepest < 0 else math.inf

        forth = reach(direction.gram, direction.slacks / self.at.slacks)
        back = reach(direction.remainder, direction.prices / self.at.prices)
        return np.array([forth, back])

    def _moved(self, direction: _Direction, forth: float, back: float) -> tuple[np.ndarray, ...]:
        at, diagonal = self.at, np.diag(self.at.diagonal)
        return (
            diagonal + forth * direction.gram,
            at.slacks + forth * direction.slacks,
            diagonal + back * direction.remainder,
            at.prices + back * direction.prices,
        )


def _overlaps(left: np.ndarray, right: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """The inner products of the rows' matrices, on and below the diagonal.

    For the symmetric parts of u v' and a b', that is (<u, a> <v, b> + <u, b> <v, a>) / 2.
    """
    left, right, firsts = left[firsts[0] :], right[firsts[0] :], firsts - firsts[0]
    count = len(firsts) - 1
    overlaps = np.zeros((count, count))
    for start in range(0, count, _BLOCK):
        end = min(start + _BLOCK, count)
        own = slice(firsts[start], firsts[end])
        u, v, a, b = left[own] / 2, right[own], left[: own.stop].T, right[: own.stop].T
        block = (u @ a) * (v @ b) + (u @ b) * (v @ a)
        if len(block) > end - start:
            block = np.add.reduceat(block, firsts[start:end] - own.start, axis=0)
        if own.stop > end:
            block = np.add.reduceat(block, firsts[:end], axis=1)
        overlaps[start:end, :end] = block
    return overlaps
