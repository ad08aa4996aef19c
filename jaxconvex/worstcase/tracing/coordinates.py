"""Whether an equation treats all coordinates of the weights alike, and keeps them apart.

If every equation does, one coordinate stands for all, and each symbolic size may be taken as 1.
"""

import math
from typing import Any

import jax
from jax import export
from jax.extend import core

from jaxconvex.worstcase.tracing.primitives import KNOWN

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
        inputs = [symbolic_axes(_shape(v)) for v in eqn.invars]
        outputs = [symbolic_axes(_shape(v)) for v in eqn.outvars]
        if not all(outputs) or not {*inputs, *outputs} <= self._forms | {()}:
            return False
        if name == "reshape":
            return _frame(_shape(eqn.invars[0])) == _frame(_shape(eqn.outvars[0])) is not None
        if name == "concatenate" and (inputs, outputs) == (self._flattened, [self._joined]):
            return True
        if name == "split" and (inputs, outputs) == ([self._joined], self._flattened):
            return True
        if name in ("optimization_barrier", "device_put"):
            return inputs == outputs
        first = _shape(eqn.invars[0])
        if any(export.is_symbolic_dim(first[axis]) for axis in KNOWN[name].along(eqn.params)):
            return False
        picks_some = name in _INDICES and inputs[_INDICES[name]]
        writes_some = name in _WRITTEN and not inputs[_WRITTEN[name]]
        return len({*inputs, *outputs} - {()}) == 1 and not picks_some and not writes_some


def _shape(variable: Any) -> tuple[Any, ...]:
    return getattr(variable.aval, "shape", ())


def _frame(shape: tuple[Any, ...]) -> tuple[int, int] | None:
    """The entries before and after the symbolic axes; None if some lie between them."""
    places = [axis for axis, size in enumerate(shape) if export.is_symbolic_dim(size)]
    between = [size for size in shape[places[0] : places[-1]] if not export.is_symbolic_dim(size)]
    if math.prod(between) != 1:
        return None
    return math.prod(shape[: places[0]]), math.prod(shape[places[-1] + 1 :])
