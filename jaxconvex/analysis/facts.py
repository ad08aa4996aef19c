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
        along: If given, y depends on w only through its row of this matrix times w.
        offset: If given, y equals that product plus this, which is NaN where it is unknown.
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
    reason: str | None = None

    def __len__(self) -> int:
        return len(self.lower)

    def __getitem__(self, index: Index) -> "Facts":
        return self.but(
            **{name: getattr(self, name)[index] for name in _ENTRYWISE},
            along=None if self.along is None else self.along[index],
            offset=None if self.offset is None else self.offset[index],
        )

    def __neg__(self) -> "Facts":
        return self.but(
            lower=-self.upper,
            upper=-self.lower,
            convex=self.concave,
            concave=self.convex,
            anchor=-self.anchor,
            root=np.full(len(self), np.nan),
            along=self.along if self.along is None or self.offset is None else -self.along,
            offset=None if self.offset is None else -self.offset,
        )

    def but(self, **changes: Any) -> "Facts":
        return dataclasses.replace(self, **changes)

    @property
    def affine(self) -> Flags:
        return self.convex & self.concave

    @property
    def magnitude(self) -> Vector:
        return np.maximum(-self.lower, self.upper)

    @property
    def slack(self) -> Vector:
        """How far rounding may have moved the bounds. A kink this close counts as reached."""
        return 1e-13 * np.nan_to_num(np.abs([self.lower, self.upper]), posinf=0).max(0)

    def reaches(self, point: float) -> Flags:
        return np.maximum(self.lower - point, point - self.upper) <= self.slack

    @property
    def finite(self) -> bool:
        """Whether no entry is known to be infinite or NaN."""
        return bool(((self.lower < np.inf) & (self.upper > -np.inf)).all())

    def tightened(self) -> "Facts":
        """With each bound improved by what the others imply."""
        p, radius, upper, lipschitz = self.degree, self.region.radius, self.upper, self.lipschitz
        if p < np.inf:
            norm = np.fmin(upper ** (1 / p), self.anchor ** (1 / p) + self.root * radius)
            upper = np.where(np.isnan(self.root), upper, np.fmin(upper, norm**p))
            lipschitz = np.fmin(lipschitz, p * norm ** (p - 1) * self.root)
        reach, flat = times(lipschitz, radius), lipschitz == 0
        return self.but(
            lower=np.fmax(self.lower, self.anchor - reach),
            upper=np.fmin(upper, self.anchor + reach),
            lipschitz=lipschitz,
            smoothness=np.where(flat, 0, self.smoothness),
            convex=self.convex | flat,
            concave=self.concave | flat,
            root=np.where(flat & (self.lower >= 0), 0, self.root),
        )

    def require_finite(self) -> None:
        if not self.finite:
            raise Unproved("meets an infinity or a NaN")


def times(a: Any, b: Any) -> Vector:
    """A product of bounds, in which zero times infinity is zero."""
    return np.where((a == 0) | (b == 0), 0, a * b)


def derive(region: Region, lower: Vector, upper: Vector, **proved: Any) -> Facts:
    """Facts that claim only what is given, and what follows from it."""
    nothing: dict[str, Any] = {"lipschitz": np.inf, "smoothness": np.inf, "convex": False}
    nothing |= {"concave": False, "anchor": np.nan, "root": np.nan}
    blank: dict[str, Any] = {
        name: np.full(len(lower), x) for name, x in nothing.items() if name not in proved
    }
    return Facts(region, lower, upper, **blank, **proved).tightened()


def constant(region: Region, lower: Vector, upper: Vector) -> Facts:
    """Entries that do not depend on w."""
    value, zero = np.where(lower == upper, lower, np.nan), np.zeros(len(lower))
    along = sparse.csr_array((len(lower), len(region.center)))
    return derive(region, lower, upper, lipschitz=zero, anchor=value, along=along, offset=value)


def affine(region: Region, matrix: sparse.csr_array, offset: Vector) -> Facts:
    """The entries of matrix @ w + offset."""
    matrix.eliminate_zeros()
    yes = np.ones(len(offset), bool)
    return derive(
        region,
        np.fmax(offset - region.support(-matrix), -np.inf),
        np.fmin(offset + region.support(matrix), np.inf),
        lipschitz=row_norms(matrix),
        smoothness=np.zeros(len(offset)),
        convex=yes,
        concave=yes,
        along=matrix,
        offset=offset,
    ).but(anchor=matrix @ region.center + offset)


def join(parts: Sequence[Facts]) -> Facts:
    """The entries of several arrays, end to end."""
    if len(parts) == 1:
        return parts[0]
    fields = {name: np.concatenate([getattr(x, name) for x in parts]) for name in _ENTRYWISE}
    degree = min(x.degree for x in parts)
    if any(degree < x.degree < np.inf for x in parts):
        fields["root"] = np.full_like(fields["root"], np.nan)
    along = [x.along for x in parts if x.along is not None]
    offset = [x.offset for x in parts if x.offset is not None]
    return parts[0].but(
        **fields,
        degree=degree,
        along=sparse.vstack(along, format="csr") if len(along) == len(parts) else None,
        offset=np.concatenate(offset) if len(offset) == len(parts) else None,
    )
