"""Whether an equation treats all coordinates of the weights alike, and keeps them apart.

If every equation does, one coordinate stands for all, and each symbolic size may be taken as 1.
"""

import itertools
import math
from typing import Any

import jax
from jax import export
from jax.extend import core

from jaxconvex.worstcase.reading.primitives import KNOWN

Axes = tuple[str, ...]
"""The symbolic sizes of a shape, in order."""

_INDICES = {"gather": 1, "scatter": 1, "scatter-add": 1, "scatter-sub": 1, "scatter-mul": 1}
"""Where these primitives take an array of indices."""

_WRITTEN = {"dynamic_update_slice": 1} | {name: 2 for name in _INDICES if name != "gather"}
"""Where they take the entries that they write."""


def symbolic_axes(shape: tuple[Any, ...]) -> Axes:
    return tuple(str(size) for size in shape if export.is_symbolic_dim(size))


class Coordinates:
    """The forms that the weights may take: each leaf as it is, flattened, or joined to the rest."""

    def __init__(self, weights: list[jax.ShapeDtypeStruct]) -> None:
        self.shapes = [leaf.shape for leaf in weights]
        flat_sizes = [math.prod(shape) for shape in self.shapes]
        self._flattened = [symbolic_axes((size,)) for size in flat_sizes]
        self._joined = symbolic_axes((sum(flat_sizes),))
        self._forms = {*map(symbolic_axes, self.shapes), *self._flattened, self._joined}

    def with_one_coordinate(self, value: Any) -> Any:
        """A shape or a parameter, for leaves that have one entry each."""
        if export.is_symbolic_dim(value):
            return len(self.shapes) if (str(value),) == self._joined else 1
        return tuple(map(self.with_one_coordinate, value)) if type(value) is tuple else value

    def are_touched_by(self, eqn: core.JaxprEqn) -> bool:
        sizes = (size for v in (*eqn.invars, *eqn.outvars) for size in _shape(v))
        return any(map(export.is_symbolic_dim, sizes))

    def are_kept_by(self, eqn: core.JaxprEqn) -> bool:
        """For an equation that touches them, and whose primitive and parameters are known."""
        name = eqn.primitive.name
        inputs = list(map(_axes, eqn.invars))
        outputs = list(map(_axes, eqn.outvars))
        forms = {*inputs, *outputs} - {()}
        loses_them = not all(outputs)
        if loses_them or not forms <= self._forms:
            return False
        if name == "reshape":
            before = _frame(_shape(eqn.invars[0]))
            after = _frame(_shape(eqn.outvars[0]))
            return before is not None and before == after
        if name == "concatenate" and self._is_joining(inputs, outputs):
            return True
        if name == "split" and self._is_joining(outputs, inputs):
            return True
        if name in ("optimization_barrier", "device_put"):
            return inputs == outputs
        return len(forms) == 1 and not _tells_apart(eqn, inputs)

    def are_summed_by(self, eqn: core.JaxprEqn) -> bool:
        """Whether it sums over all the entries of weights that are one vector."""
        if eqn.primitive.name == "reduce_sum":
            summed = [eqn.params["axes"]]
        elif eqn.primitive.name == "dot_general":
            summed, _ = eqn.params["dimension_numbers"]
        else:
            return False
        pairs = zip(map(_shape, eqn.invars), summed, strict=True)
        along = [symbolic_axes(tuple(shape[axis] for axis in axes)) for shape, axes in pairs]
        return all(axes == self._joined for axes in along) and not _axes(eqn.outvars[0])

    def _is_joining(self, parts: list[Axes], whole: list[Axes]) -> bool:
        """Whether these are the flattened leaves, and all of them in one vector."""
        return parts == self._flattened and whole == [self._joined]


def _tells_apart(eqn: core.JaxprEqn, inputs: list[Axes]) -> bool:
    """Whether it moves or sums along the coordinates, or reads or writes only some of them."""
    name = eqn.primitive.name
    shape = _shape(eqn.invars[0])
    along = KNOWN[name].along(eqn.params)
    if any(export.is_symbolic_dim(shape[axis]) for axis in along):
        return True
    if name in _INDICES and inputs[_INDICES[name]]:
        return True
    return name in _WRITTEN and not inputs[_WRITTEN[name]]


def _shape(variable: Any) -> tuple[Any, ...]:
    return getattr(variable.aval, "shape", ())


def _axes(variable: Any) -> Axes:
    return symbolic_axes(_shape(variable))


def _frame(shape: tuple[Any, ...]) -> tuple[int, int] | None:
    """The entries before and after the symbolic axes; None if some lie between them."""
    places = [axis for axis, size in enumerate(shape) if export.is_symbolic_dim(size)]
    first, last = places[0], places[-1]
    between = itertools.filterfalse(export.is_symbolic_dim, shape[first:last])
    if math.prod(between) != 1:
        return None
    before = math.prod(shape[:first])
    after = math.prod(shape[last + 1 :])
    return before, after
