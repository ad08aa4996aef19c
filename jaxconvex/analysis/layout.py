"""Where the entries of an array go, as indices into arrays flattened in row-major order."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxconvex.core.jaxprs import Term, bind

Index = NDArray[np.intp]

_ALL = slice(None)

MOVES = {
    "broadcast_in_dim": _ALL,
    "concatenate": _ALL,
    "copy": _ALL,
    "dynamic_slice": slice(1),
    "dynamic_update_slice": slice(2),
    "gather": slice(1),
    "pad": _ALL,
    "reshape": _ALL,
    "rev": _ALL,
    "scatter": slice(0, 3, 2),
    "select_n": slice(1, None),
    "slice": _ALL,
    "split": _ALL,
    "squeeze": _ALL,
    "stack": _ALL,
    "tile": _ALL,
    "transpose": _ALL,
    "unstack": _ALL,
}
"""Primitives that rearrange the entries of these of their inputs, as the other inputs direct."""

SOURCES = {**MOVES, "scatter-add": slice(0, 3, 2), "cumsum": slice(1)}
"""The same, and the primitives that may also add entries up."""


def source_positions(term: Term) -> range:
    """Which inputs of a rearrangement supply its entries."""
    assert term.op
    return range(len(term.inputs))[SOURCES[term.op]]


def sources(term: Term) -> list[Term]:
    return [term.inputs[i] for i in source_positions(term)]


def is_directed(term: Term) -> bool:
    """Whether the inputs that direct a rearrangement have known values."""
    moved = source_positions(term)
    return all(x.known for i, x in enumerate(term.inputs) if i not in moved)


def beneath(term: Term, *ops: str) -> Term | None:
    """x, in ops[0](ops[1](...(x)))."""
    for op in ops:
        if term.op != op:
            return None
        term = term.inputs[0]
    return term


def indices(shape: Sequence[int]) -> Index:
    return np.arange(math.prod(shape)).reshape(shape)


def spread(index: Index, shape: Sequence[int]) -> Index:
    """An index broadcast to a shape, and flattened."""
    return np.broadcast_to(index, shape).ravel()


def keeps_order(term: Term) -> bool:
    """Whether it is its one input in another shape."""
    if term.op not in ("broadcast_in_dim", "copy", "reshape", "squeeze"):
        return False
    transposes = term.op == "reshape" and term.params["dimensions"]
    return not transposes and term.aval.size == term.inputs[0].aval.size


def placements(term: Term) -> list[Index]:
    """For each output of a rearrangement, its entries' places in the sources laid end to end.

    The primitive itself is run on the places. An entry from no source is -1.
    """
    assert term.eqn
    if keeps_order(term):
        return [indices(term.aval.shape)]
    if term.op == "broadcast_in_dim":  # The commonest, which is not worth a compilation.
        return [_broadcast_places(term)]
    values = [x.value for x in term.inputs]
    start = 0
    for i in source_positions(term):
        aval = term.inputs[i].aval
        values[i] = (start + indices(aval.shape)).astype(np.int32)
        start += aval.size
    changed = {"fill_value": -1} if term.op == "gather" else {}
    return [np.asarray(places, np.intp) for places in bind(term.eqn, values, **changed)]


def _broadcast_places(term: Term) -> Index:
    kept_axes = term.params["broadcast_dimensions"]
    new_axes = [axis for axis in range(term.aval.ndim) if axis not in kept_axes]
    places = indices(term.inputs[0].aval.shape)
    return spread(np.expand_dims(places, tuple(new_axes)), term.aval.shape)


def origin(term: Term, until: Term | None = None) -> tuple[Term, Index]:
    """The term of which this is a rearrangement, and the place there of each entry."""
    index = indices(term.aval.shape)
    while term is not until and _rearranges_one_array(term):
        earlier = placements(term)[0].ravel()[index]
        if (earlier < 0).any():
            break
        (term,) = sources(term)
        index = earlier
    return term, index


def _rearranges_one_array(term: Term) -> bool:
    if term.op not in MOVES or term.op in ("split", "unstack"):
        return False
    return len(sources(term)) == 1 and is_directed(term)


def groups(reduction: Term) -> Index:
    """For each entry of a reduction's input, the entry of the output that it goes to."""
    results = indices(reduction.aval.shape)
    results = np.expand_dims(results, tuple(reduction.params["axes"]))
    return spread(results, reduction.inputs[0].aval.shape)


def undoes(outer: Term, *, reduced: Term, inner: Term, groups: Index) -> bool:
    """Whether, in outer(reduced, s) with `reduced` from groups of inner(x, t), t repeats s."""
    x, t = inner.inputs
    s = outer.inputs[1] if outer.inputs[0] is reduced else outer.inputs[0]
    if x.aval.shape != inner.aval.shape or reduced.aval.shape != outer.aval.shape:
        return False
    t_source, t_places = origin(t)
    s_source, s_places = origin(s)
    repeated = spread(s_places, outer.aval.shape)[groups]
    return t_source is s_source and np.array_equal(spread(t_places, x.aval.shape), repeated)


class Products(NamedTuple):
    """For each product in a `dot_general`: its place in the output, and those of its factors."""

    result: Index
    left: Index
    right: Index


def products(dot: Term) -> Products:
    left = factor_places(dot, side=0)
    right = factor_places(dot, side=1)
    left, right = np.broadcast_arrays(left[:, :, None], right[:, None])
    result = np.arange(dot.aval.size).repeat(left.shape[-1])
    return Products(result, left.ravel(), right.ravel())


def factor_places(dot: Term, side: int) -> Index:
    """The places in one input of a `dot_general`, along three axes: batch, free and summed."""
    shape = dot.inputs[side].aval.shape
    summed_axes, batch_axes = dot.params["dimension_numbers"]
    summed = summed_axes[side]
    batch = batch_axes[side]
    free = [axis for axis in range(len(shape)) if axis not in (*summed, *batch)]
    lengths = [math.prod(shape[axis] for axis in axes) for axes in (batch, free, summed)]
    return indices(shape).transpose(*batch, *free, *summed).reshape(lengths)
