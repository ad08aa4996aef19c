"""What is proved of each entry of an array, as a function of w over the domain."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from jaxconvex.analysis.layout import Index
from jaxconvex.analysis.region import Region, Vector, row_norms

Flags = NDArray[np.bool_]

_ENTRYWISE = ("lower", "upper", "lipschitz", "smoothness", "convex", "concave", "anchor", "root")


class Unproved(Exception):
    """Nothing is known of an array, not even that it is free of NaN. The message says why."""


class Stopped(Unproved):
    """The same, once the message names the operation and its source line."""


@dataclasses.dataclass(frozen=True)
class Facts:
    """Vectors with one element for each entry y of an array.

    Attributes:
        lower, upper: Bounds on y.
        lipschitz: A bound on the norm of its derivative, the one taken at a kink included.
        smoothness: A bound on the norm of its second derivative.
        convex, concave: Whether it is proved so, and its derivative a sub- or supergradient.
        anchor: Its value at the region's centre, or NaN.
        root: A Lipschitz constant of y ** (1 / degree) if that is proved convex, else NaN.
        degree: The p for which y may be a sum of p-th powers, or infinity.
        along: If given, y depends on w only through its row of this matrix times w.
        offset: If given, y equals that product plus this, which is NaN where it is unknown.
        may_be_nan: Whether the facts take 0 * log(0) as 0 where floating point makes it NaN.
        reason: Where the curvature of some entry was lost.
    """

    region: Region
    lower: Vector
    upper: Vector
    lipschitz: Vector
    smoothness: Vector
    convex: Flags
    concave: Flags
    anchor: Vector
    root: Vector
    degree: float = np.inf
    along: sparse.csr_array | None = None
    offset: Vector | None = None
    may_be_nan: bool = False
    reason: str | None = None

    def __len__(self) -> int:
        return len(self.lower)

    def __getitem__(self, index: Index) -> "Facts":
        entrywise = {name: getattr(self, name)[index] for name in _ENTRYWISE}
        along = None if self.along is None else self.along[index]
        offset = None if self.offset is None else self.offset[index]
        return self.but(**entrywise, along=along, offset=offset)

    def __neg__(self) -> "Facts":
        negated = self.but(
            lower=-self.upper,
            upper=-self.lower,
            convex=self.concave,
            concave=self.convex,
            anchor=-self.anchor,
            root=np.full(len(self), np.nan),
        )
        if self.along is None or self.offset is None:
            return negated
        return negated.but(along=-self.along, offset=-self.offset)

    def but(self, **changes: Any) -> "Facts":
        return dataclasses.replace(self, **changes)

    def without_root(self) -> "Facts":
        return self.but(root=np.full(len(self), np.nan), degree=np.inf)

    @property
    def affine(self) -> Flags:
        return self.convex & self.concave

    @property
    def has_curvature(self) -> bool:
        """Whether each entry is proved convex or concave."""
        return bool((self.convex | self.concave).all())

    @property
    def has_convex_root(self) -> bool:
        return not np.isnan(self.root).any()

    @property
    def magnitude(self) -> Vector:
        return np.maximum(-self.lower, self.upper)

    @property
    def slack(self) -> Vector:
        """How far rounding may have moved the bounds. A kink this close counts as reached."""
        finite_bounds = np.nan_to_num(np.abs([self.lower, self.upper]), posinf=0)
        return 1e-13 * finite_bounds.max(0)

    def reaches(self, point: float) -> Flags:
        """Whether y may equal a point."""
        distance = np.maximum(self.lower - point, point - self.upper)
        return distance <= self.slack

    @property
    def finite(self) -> bool:
        """Whether no entry is known to be infinite or NaN."""
        return bool(((self.lower < np.inf) & (self.upper > -np.inf)).all())

    def require_finite(self) -> None:
        if not self.finite:
            raise Unproved("meets an infinity or a NaN")

    def tightened(self) -> "Facts":
        """With each bound improved by what the others imply."""
        x = self._tightened_by_root() if self.degree < np.inf else self
        change = times(x.lipschitz, x.region.radius)
        is_constant = x.lipschitz == 0
        return x.but(
            lower=np.fmax(x.lower, x.anchor - change),
            upper=np.fmin(x.upper, x.anchor + change),
            smoothness=np.where(is_constant, 0, x.smoothness),
            convex=x.convex | is_constant,
            concave=x.concave | is_constant,
            root=np.where(is_constant & (x.lower >= 0), 0, x.root),
        )

    def _tightened_by_root(self) -> "Facts":
        p = self.degree
        from_anchor = self.anchor ** (1 / p) + self.root * self.region.radius
        largest_root = np.fmin(self.upper ** (1 / p), from_anchor)
        upper = np.fmin(self.upper, largest_root**p)
        return self.but(
            upper=np.where(np.isnan(self.root), self.upper, upper),
            lipschitz=np.fmin(self.lipschitz, p * largest_root ** (p - 1) * self.root),
        )


def times(a: Vector | float, b: Vector | float) -> Vector:
    """A product of bounds, in which zero times infinity is zero."""
    return np.where((a == 0) | (b == 0), 0, a * b)


def derive(
    region: Region,
    *,
    lower: Vector,
    upper: Vector,
    lipschitz: Vector | float = np.inf,
    smoothness: Vector | float = np.inf,
    convex: Flags | bool = False,
    concave: Flags | bool = False,
    anchor: Vector | float = np.nan,
    root: Vector | float = np.nan,
    degree: float = np.inf,
    along: sparse.csr_array | None = None,
    offset: Vector | None = None,
) -> Facts:
    """Facts that claim only what is given, and what follows from it."""
    size = len(lower)
    claimed = Facts(
        region,
        lower=lower,
        upper=upper,
        lipschitz=np.full(size, lipschitz, float),
        smoothness=np.full(size, smoothness, float),
        convex=np.full(size, convex, bool),
        concave=np.full(size, concave, bool),
        anchor=np.full(size, anchor, float),
        root=np.full(size, root, float),
        degree=degree,
        along=along,
        offset=offset,
    )
    return claimed.tightened()


def constant(region: Region, *, lower: Vector, upper: Vector) -> Facts:
    """Entries that do not depend on w."""
    value = np.where(lower == upper, lower, np.nan)
    return derive(
        region,
        lower=lower,
        upper=upper,
        lipschitz=0,
        anchor=value,
        along=sparse.csr_array((len(lower), len(region.center))),
        offset=value,
    )


def affine(region: Region, matrix: sparse.csr_array, offset: Vector) -> Facts:
    """The entries of matrix @ w + offset."""
    matrix.eliminate_zeros()
    facts = derive(
        region,
        lower=np.fmax(offset - region.support(-matrix), -np.inf),
        upper=np.fmin(offset + region.support(matrix), np.inf),
        lipschitz=row_norms(matrix),
        smoothness=0,
        convex=True,
        concave=True,
        along=matrix,
        offset=offset,
    )
    # The anchor comes last, since the bounds are already tight and it could only round them.
    return facts.but(anchor=matrix @ region.center + offset)


def join(parts: Sequence[Facts]) -> Facts:
    """The entries of several arrays, end to end."""
    if len(parts) == 1:
        return parts[0]
    entrywise = {name: np.concatenate([getattr(x, name) for x in parts]) for name in _ENTRYWISE}
    degree = min(x.degree for x in parts)
    if any(degree < x.degree < np.inf for x in parts):
        entrywise["root"] = np.full_like(entrywise["root"], np.nan)
    along = [x.along for x in parts if x.along is not None]
    offset = [x.offset for x in parts if x.offset is not None]
    return parts[0].but(
        **entrywise,
        degree=degree,
        along=sparse.vstack(along, format="csr") if len(along) == len(parts) else None,
        offset=np.concatenate(offset) if len(offset) == len(parts) else None,
        may_be_nan=any(x.may_be_nan for x in parts),
    )
