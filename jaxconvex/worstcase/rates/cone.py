"""Exact points of a semidefinite program that may have no interior. It only proposes.

The program is homogeneous: linear equations in some free numbers and the entries of some positive
semidefinite blocks. A solver's answer can be rounded only if it is inside the cone. So the
directions in which every solution is singular are first found, and taken out exactly (facial
reduction): by a linear program where they are simple, and otherwise from the solver's dual.
"""

import collections
import copy
import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize, sparse

from jaxconvex.worstcase.proofs.check import matrix, rational
from jaxconvex.worstcase.sdp.numbers import simplest_near
from jaxconvex.worstcase.sdp.quotients import as_fraction

Linear = dict[int, Fraction]
"""From variables to their coefficients."""

Block = np.ndarray
"""The variable that stands at each place of a symmetric matrix."""

_NAMES = itertools.count()
"""For the equations that `where` adds."""

_INSIDE = 1e-7
"""A least eigenvalue that is surely not 0, where the traces add up to 1."""

_BARELY = 2e-10
"""One that may not be."""

_DENOMINATORS = (1, 2, 4, 12, 60, *(10**k for k in range(3, 15)))


class _Solution(NamedTuple):
    """The solver's variables, one more that was asked for, and the dual matrix of each block."""

    x: np.ndarray
    extra: float
    duals: list[np.ndarray]


class Cone:
    """The solutions of the equations. Variables are numbered as they are made."""

    def __init__(self) -> None:
        self._columns: dict[int, dict[Hashable, Fraction]] = {}
        self._blocks: list[Block] = []
        self._eliminated: dict[int, Linear] = {}
        self._count = 0
        self._centre: _Solution | None = None
        self._added: list[Hashable] = []

    def free(self) -> int:
        """A new variable of either sign."""
        self._columns[self._count] = {}
        self._count += 1
        return self._count - 1

    def block(self, size: int) -> Block:
        """The variables of a new positive semidefinite matrix."""
        block = np.zeros((size, size), int)
        for i, j in zip(*np.triu_indices(size), strict=True):
            block[i, j] = block[j, i] = self.free()
        self._blocks.append(block)
        return block

    def nonnegative(self) -> int:
        """A new variable that is at least 0."""
        return int(self.block(1)[0, 0])

    def add(self, equation: Hashable, variable: int, coefficient: Fraction) -> None:
        """Add a term to the left of an equation whose right is 0."""
        column = self._columns[variable]
        column[equation] = column.get(equation, 0) + coefficient
        if not column[equation]:
            del column[equation]

    def where(self, *zeros: Linear) -> "Cone":
        """The part on which these combinations are 0."""
        part = copy.copy(self)
        part._columns = {variable: dict(column) for variable, column in self._columns.items()}
        part._blocks, part._eliminated = list(self._blocks), dict(self._eliminated)
        part._centre, part._added = None, [next(_NAMES) for _ in zeros]
        for equation, zero in zip(part._added, zeros, strict=True):
            for variable, coefficient in self._expanded(zero).items():
                part.add(equation, variable, coefficient)
        return part

    def without_added(self) -> "Cone":
        """Less the equations that `where` added last, but with the directions found since."""
        whole = self.where()
        for column, equation in itertools.product(whole._columns.values(), self._added):
            column.pop(equation, None)
        return whole

    def _expanded(self, linear: Mapping[int, Fraction]) -> Linear:
        """In the variables that are left."""
        total: Linear = collections.defaultdict(Fraction)
        for variable, factor in linear.items():
            gone = self._eliminated.get(variable)
            for left, share in ({variable: 1} if gone is None else self._expanded(gone)).items():
                total[left] += factor * share
        return {variable: coefficient for variable, coefficient in total.items() if coefficient}

    def is_zero(self, variable: int) -> bool:
        """Whether it has been found to be, in every solution."""
        return not self._expanded({variable: Fraction(1)})

    # Facial reduction

    def settled(self, unit: int, *, is_careful: bool = False) -> "Cone | None":
        """With the singular directions taken out. None if no solution has a positive unit.

        Args:
            is_careful: Whether to work out all that can be, before any is read off the solver's
                digits. That is slower, and finds those that are no simple fractions.
        """
        cone, barely = self.where(), None
        cone._added = self._added
        while not cone.is_zero(unit):
            if cone._impose(cone._simple_directions()):
                continue
            depth = cone.depth()
            if depth > _INSIDE:
                return cone
            if depth > _BARELY and barely is None:  # It may be thin, and not flat.
                barely = copy.deepcopy(cone)
            if depth < -_INSIDE:
                break
            guessed = cone._dual_directions()
            if is_careful:
                zeros = {n: found for n, found in guessed.items() if len(cone._blocks[n]) == 1}
                guessed = zeros or cone._exact_directions() or guessed
            if not cone._impose(guessed):
                break
        return barely

    def is_roomy(self) -> bool:
        """Whether it has an interior as it is, which `point` may then use."""
        return self.depth() > _BARELY

    def depth(self) -> float:
        """The least eigenvalue of the solution that is deepest inside, where traces add up to 1."""
        self._centre = self._deepest()
        return self._centre.extra if self._centre else -math.inf

    def _impose(self, directions: Mapping[int, list[Sequence[Any]]]) -> bool:
        """From the numbers of blocks to vectors that they must send to 0. False if none."""
        for number, vectors in directions.items():
            echelon, rank = matrix(vectors).rref()
            rows = [list(map(as_fraction, row)) for row in echelon.tolist()[:rank]]
            block, kept = self._blocks[number], list(range(len(vectors[0])))
            for row in rows:
                pivot = next(i for i, entry in enumerate(row) if entry)
                kept.remove(pivot)
                for column in (pivot, *kept):
                    terms = {int(block[i, column]): -row[i] for i in kept if row[i]}
                    self._eliminate(int(block[pivot, column]), terms)
            self._blocks[number] = block[np.ix_(kept, kept)]
        self._blocks = [block for block in self._blocks if block.size]
        return bool(directions)

    def _eliminate(self, variable: int, terms: Linear) -> None:
        self._eliminated[variable] = terms
        for equation, coefficient in self._columns.pop(variable).items():
            for other, share in terms.items():
                self.add(equation, other, coefficient * share)

    def _simple_directions(self) -> dict[int, list[Sequence[Any]]]:
        """Axes, or else sums and differences of two, whose forms the equations add up to 0."""
        equations, place = self._matrix()
        for in_pairs in (False, True):
            rays = [
                (n, *ray) for n, b in enumerate(self._blocks) for ray in _rays(len(b), in_pairs)
            ]
            forms = sparse.lil_array((len(place), len(rays)))
            for column, (number, i, j, sign) in enumerate(rays):
                block = self._blocks[number]
                forms[place[block[i, i]], column] = 1
                if sign:
                    forms[place[block[j, j]], column] = 1
                    forms[place[block[i, j]], column] = 2 * sign
            # Each ray's weight is a part up to 1, which is rewarded, and any more.
            count, free = len(rays), equations.shape[0]
            found = optimize.linprog(
                np.concatenate([-np.ones(count), np.zeros(count + free)]),
                A_eq=sparse.hstack([forms, forms, equations.T]),
                b_eq=np.zeros(len(place)),
                bounds=[(0, 1)] * count + [(0, 1e5)] * count + [(None, None)] * free,
                options={"primal_feasibility_tolerance": 1e-10},
            )
            directions = collections.defaultdict(list)
            for number, i, j, sign in itertools.compress(
                rays, found.x > 0.5 if found.success else []
            ):
                direction = [0] * len(self._blocks[number])
                direction[j], direction[i] = sign, 1
                directions[number].append(direction)
            if directions:
                return directions  # type: ignore[return-value]
        return {}

    def _exact_directions(self) -> dict[int, list[Sequence[Any]]]:
        """Those that a block sends to 0 in every solution of the equations alone."""
        variables = list(self._columns)
        kernel = _kernel(self._exact_matrix(variables))
        solutions = [dict(zip(variables, solution, strict=True)) for solution in kernel]
        directions = {}
        for number, block in enumerate(self._blocks if solutions else []):
            rows = [[one[x] for x in row] for one in solutions for row in block.tolist()]
            if found := _kernel(matrix(rows)):
                directions[number] = found
        return directions

    def _dual_directions(self) -> dict[int, list[Sequence[Any]]]:
        """The range of each dual matrix, as far as it is plainly spanned by simple fractions."""
        centre, (_, place) = self._centre, self._matrix()
        assert centre is not None
        largest = max(dual.diagonal().max() for dual in centre.duals)
        directions = {}
        for number, (block, dual) in enumerate(zip(self._blocks, centre.duals, strict=True)):
            primal = centre.x[np.vectorize(place.get)(block)]
            eigenvalues, axes = np.linalg.eigh(dual / largest)
            is_null = np.einsum("ij,ik,kj->j", axes, primal, axes) < 1e-5 * eigenvalues
            for least in (1e-6, 1e-4, 1e-2):
                if found := _rational_basis(axes[:, is_null & (eigenvalues > least)]):
                    directions[number] = found
                    break
        return directions

    # Solving

    def _matrix(self) -> tuple[sparse.csr_array, dict[int, int]]:
        """The equations in floats, each of size 1, and the column of each variable."""
        rows: dict[Hashable, int] = {}
        terms = [
            (float(coefficient), rows.setdefault(equation, len(rows)), place)
            for place, column in enumerate(self._columns.values())
            for equation, coefficient in column.items()
        ]
        entries, i, j = np.array(terms).reshape(-1, 3).T
        i, j = i.astype(int), j.astype(int)
        sizes = np.zeros(len(rows))
        np.maximum.at(sizes, i, np.abs(entries))
        equations = sparse.csr_array((entries / sizes[i], (i, j)), (len(rows), len(self._columns)))
        return equations, {variable: place for place, variable in enumerate(self._columns)}

    def _deepest(self) -> _Solution | None:
        trace = {int(variable): Fraction(1) for b in self._blocks for variable in b.diagonal()}
        return self._solve(None, trace)

    def least(self, objective: Linear, unit: int) -> float:
        """Where the unit is 1. It is infinite if the solver finds no least value."""
        linear = self._expanded(objective)
        found = self._solve(linear, self._expanded({unit: Fraction(1)})) if linear else None
        if found is None:
            return math.inf if linear else 0.0
        _, place = self._matrix()
        return sum(float(c) * found.x[place[variable]] for variable, c in linear.items())

    def _solve(self, objective: Linear | None, one: Linear) -> _Solution | None:
        """Minimise the objective, or with none maximise the least eigenvalue, where `one` is 1."""
        import clarabel

        equations, place = self._matrix()
        size = len(place)

        def dense(linear: Linear) -> np.ndarray:
            row = np.zeros(size + 1)
            row[[place[variable] for variable in linear]] = list(map(float, linear.values()))
            return row

        # Clarabel takes a triangle of each block, with the entries off the diagonal scaled.
        triangles = [np.tril_indices(len(block)) for block in self._blocks]
        pairs = zip(self._blocks, triangles, strict=True)
        columns = [place[variable] for block, at in pairs for variable in block[at]]
        on_diagonal = np.concatenate([i == j for i, j in triangles])
        stretch = np.where(on_diagonal, 1, math.sqrt(2))
        entries = sparse.csr_array(
            (-stretch, (np.arange(len(columns)), columns)), (len(columns), size)
        )
        margin = on_diagonal * float(objective is None)
        constraints = sparse.bmat([[equations, None], [entries, margin[:, None]]])
        cones = [clarabel.ZeroConeT(1 + equations.shape[0])]
        for block in self._blocks:
            is_number = len(block) == 1
            cones.append(
                clarabel.NonnegativeConeT(1) if is_number else clarabel.PSDTriangleConeT(len(block))
            )
        settings = clarabel.DefaultSettings()
        settings.verbose, settings.max_iter, settings.time_limit = False, 100, 10.0
        settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-11
        settings.chordal_decomposition_enable = False
        solution = clarabel.DefaultSolver(
            sparse.csc_matrix((size + 1, size + 1)),
            -np.eye(1, size + 1, size)[0] if objective is None else dense(objective),
            sparse.csc_matrix(sparse.vstack([dense(one), constraints])),
            np.eye(1, 1 + constraints.shape[0])[0],
            cones,
            settings,
        ).solve()
        x = np.array(solution.x)
        if "Infeasible" in str(solution.status) or not np.isfinite(x).all():
            return None
        parts = np.split(
            np.array(solution.z)[-len(columns) :] / stretch,
            np.cumsum([len(i) for i, _ in triangles]),
        )
        duals = [np.zeros(block.shape) for block in self._blocks]
        for dual, (i, j), part in zip(duals, triangles, parts, strict=False):
            dual[i, j] = dual[j, i] = part
        return _Solution(x[:-1], float(x[-1]), duals)

    # Rounding

    def point(self, unit: int) -> Linear | None:
        """An exact solution at which the unit is 1, once it has been settled."""
        equations, place = self._matrix()
        scale = self._expanded({unit: Fraction(1)})
        if self._centre is None or list(scale) != [unit]:
            return None
        centre = self._centre.x / self._centre.x[place[unit]]
        others = np.array([i for i in range(len(place)) if i != place[unit]])
        # Solving for the columns that pivoting picks keeps small errors small.
        _, order = linalg.qr(equations.toarray()[:, others], mode="r", pivoting=True)
        columns = [*others[order].tolist(), place[unit]]
        variables = [list(place)[column] for column in columns]
        echelon, rank = self._exact_matrix(variables).rref()
        pivots = list(_pivots(echelon, rank))
        if len(columns) - 1 in pivots:
            return None
        is_free = ~np.isin(np.arange(len(columns)), pivots)
        for denominator in _DENOMINATORS:
            rounded = [
                Fraction(round(x * denominator), denominator) for x in centre[columns] * is_free
            ]
            changes = (echelon * matrix([[x] for x in rounded])).entries()
            for pivot, change in zip(pivots, changes, strict=False):
                rounded[pivot] = -as_fraction(change)
            found = dict(zip(variables, rounded, strict=True))
            if all(_is_definite(block, found) for block in self._blocks):
                for variable in reversed(self._eliminated):
                    terms = self._eliminated[variable].items()
                    found[variable] = sum((c * found[other] for other, c in terms), Fraction(0))
                return found
        return None

    def _exact_matrix(self, variables: list[int]) -> Any:
        import flint

        rows: dict[Hashable, int] = {}
        for column in self._columns.values():
            for equation in column:
                rows.setdefault(equation, len(rows))
        exact = flint.fmpq_mat(len(rows), len(variables))
        for place, variable in enumerate(variables):
            for equation, coefficient in self._columns[variable].items():
                exact[rows[equation], place] = rational(coefficient)
        return exact


def _rays(size: int, in_pairs: bool) -> Iterator[tuple[int, int, int]]:
    """Each stands for axis i plus a sign times axis j."""
    yield from ((i, i, 0) for i in range(size))
    for i, j in itertools.combinations(range(size), 2) if in_pairs else ():
        yield from ((i, j, 1), (i, j, -1))


def _pivots(echelon: Any, rank: int) -> Iterator[int]:
    column = 0
    for row in range(rank):
        while not echelon[row, column]:
            column += 1
        yield column


def _kernel(exact: Any) -> list[Sequence[Any]]:
    """A basis of the vectors that one of python-flint's matrices sends to 0."""
    echelon, rank = exact.rref()
    pivots, size = list(_pivots(echelon, rank)), exact.ncols()
    basis: list[Sequence[Any]] = []
    for free in sorted(set(range(size)) - set(pivots)):
        solution = [Fraction(column == free) for column in range(size)]
        for row, pivot in enumerate(pivots):
            solution[pivot] = -as_fraction(echelon[row, free])
        basis.append(solution)
    return basis


def _is_definite(block: Block, values: Linear) -> bool:
    """To the eye of floating point. The exact check comes later."""
    entries = np.array([[float(values[variable]) for variable in row] for row in block.tolist()])
    if len(block) == 1:
        return bool(entries[0, 0] > 0)
    return bool(np.linalg.eigvalsh(entries)[0] > 1e-14 * np.abs(entries).max())


def _rational_basis(axes: np.ndarray) -> list[Sequence[Any]]:
    """Vectors of simple fractions that these columns span, though a solver has blurred them."""
    if not axes.size:
        return []
    _, order = linalg.qr(axes.T, mode="r", pivoting=True)
    basis = np.linalg.solve(axes[order[: axes.shape[1]]].T, axes.T)
    found: list[Sequence[Any]] = []
    for row in basis.tolist():
        for blur in (1e-7, 1e-6, 1e-5, 1e-4, 1e-3):
            simple = [simplest_near(entry, 0, blur) for entry in row]
            if math.lcm(*(entry.denominator for entry in simple)) ** 2 * blur < 0.1:
                found.append(simple)
                break
    return found
