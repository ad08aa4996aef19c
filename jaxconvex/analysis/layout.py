"""Where the entries of an array go, as indices into arrays flattened in row-major order."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from jaxconvex.core.jaxprs import Term, bind

Index = NDArray[np.intp]

MOVES = {
    **dict.fromkeys(
        ["broadcast_in_dim", "concatenate", "copy", "pad", "reshape", "rev", "slice", "split"],
        slice(None),
    ),
    **dict.fromkeys(["squeeze", "stack", "tile", "transpose", "unstack"], slice(None)),
    "gather": slice(1),
    "dynamic_slice": slice(1),
    "dynamic_update_slice": slice(2),
    "scatter": slice(0, 3, 2),
    "select_n": slice(1, None),
}
"""Primitives that rearrange the entries of these of their inputs, as the other inputs direct."""

SOURCES = {**MOVES, "scatter-add": slice(0, 3, 2), "cumsum": slice(1)}
"""The same, and the primitives that may also add entries up."""


def sources(term: Term) -> tuple[Term, ...]:
    return term.inputs[SOURCES[term.op or ""]]


def is_directed(term: Term) -> bool:
    """Whether the inputs that direct a rearrangement have known values."""
    places = range(len(term.inputs))
    moved = places[SOURCES[term.op or ""]]
    return all(term.inputs[i].known for i in places if i not in moved)


def indices(shape: Sequence[int]) -> Index:
    return np.arange(math.prod(shape)).reshape(shape)


def spread(index: Index, shape: Sequence[int]) -> Index:
    return np.broadcast_to(index, shape).ravel()


def keeps_order(term: Term) -> bool:
    """Whether it is its one input in another shape."""
    reshapes = term.op in ("broadcast_in_dim", "copy", "reshape", "squeeze")
    transposes = term.op == "reshape" and term.params["dimensions"]
    return reshapes and not transposes and term.aval.size == term.inputs[0].aval.size


def placements(term: Term) -> list[Index]:
    """For each output of a rearrangement, its entries' places in the sources laid end to end.

    The primitive itself is run on the places. An entry from no source is -1.
    """
    assert term.eqn
    if keeps_order(term):
        return [indices(term.aval.shape)]
    if term.op == "broadcast_in_dim":  # The commonest, which is not worth a compilation.
        new = set(range(term.aval.ndim)) - set(term.params["broadcast_dimensions"])
        return [
            spread(np.expand_dims(indices(term.inputs[0].aval.shape), tuple(new)), term.aval.shape)
        ]
    values, start = [x.value for x in term.inputs], 0
    for i in range(len(values))[MOVES[term.op or ""]]:
        aval = term.inputs[i].aval
        values[i], start = (start + indices(aval.shape)).astype(np.int32), start + aval.size
    changed = {"fill_value": -1} if term.op == "gather" else {}
    return [np.asarray(x, np.intp) for x in bind(term.eqn, values, **changed)]


def origin(term: Term, until: Term | None = None) -> tuple[Term, Index]:
    """The term of which this is a rearrangement, and the place there of each entry."""
    index = indices(term.aval.shape)
    while term is not until and term.op in MOVES and term.op not in ("split", "unstack"):
        if len(sources(term)) > 1 or not is_directed(term):
            break
        earlier = placements(term)[0].ravel()[index]
        if (earlier < 0).any():
            break
        (term,), index = sources(term), earlier
    return term, index


def groups(reduction: Term) -> Index:
    """For each entry of a reduction's input, the entry of the output that it goes to."""
    kept = np.expand_dims(indices(reduction.aval.shape), tuple(reduction.params["axes"]))
    return spread(kept, reduction.inputs[0].aval.shape)


def products(dot: Term) -> tuple[Index, Index, Index]:
    """For each product in a `dot_general`: its place in the output, and those of its factors."""
    sides = []
    for x, summed, batch in zip(dot.inputs, *dot.params["dimension_numbers"], strict=True):
        free = [i for i in range(x.aval.ndim) if i not in (*summed, *batch)]
        sizes = [math.prod(x.aval.shape[i] for i in axes) for axes in (batch, free, summed)]
        sides.append(indices(x.aval.shape).transpose(*batch, *free, *summed).reshape(sizes))
    left, right = np.broadcast_arrays(sides[0][:, :, None], sides[1][:, None])
    return np.arange(dot.aval.size).repeat(left.shape[-1]), left.ravel(), right.ravel()
