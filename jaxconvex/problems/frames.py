"""Data frames, whose columns are known by name and not by place."""

from typing import Any

import jax

from jaxconvex.core import arguments
from jaxconvex.core.trees import PyTree

Names = tuple[tuple[Any, ...] | None, ...]
"""For each array of some data, the names of its columns if it was a data frame."""


def names_of(data: PyTree) -> Names:
    """The numbers that pandas gives to columns by default are names too."""

    def names(leaf: Any) -> tuple[Any, ...] | None:
        columns = tuple(getattr(leaf, "columns", ())) if arguments.is_frame(leaf) else ()
        return columns or None

    return tuple(map(names, jax.tree.leaves(data, _is_array)))


def matched(data: PyTree, expected: Names) -> PyTree:
    """Some data, with the columns of each frame in the order of these names."""
    leaves, structure = jax.tree.flatten(data, _is_array)
    if len(leaves) != len(expected):
        return data
    return jax.tree.unflatten(structure, map(_in_order, leaves, names_of(data), expected))


def adopted(names: Names, data: PyTree) -> Names:
    """These names, or those of the data where they say nothing of its columns."""
    offered = names_of(data)
    if len(offered) != len(names):
        return names if any(names) else offered
    return tuple(
        new if old is None or (new and _only_numbered(old, new)) else old
        for old, new in zip(names, offered, strict=True)
    )


def _is_array(node: Any) -> bool:
    return isinstance(node, list) and not any(map(arguments.is_frame, node))


def _only_numbered(names: tuple[Any, ...], others: tuple[Any, ...]) -> bool:
    """Whether the names are 0, 1, 2 and so on, and so say nothing of others that share none."""
    return names == tuple(range(len(names))) and set(names).isdisjoint(others)


def _in_order(frame: Any, given: tuple[Any, ...] | None, wanted: tuple[Any, ...] | None) -> Any:
    if given is None or wanted is None or given == wanted:
        return frame
    if _only_numbered(given, wanted) or _only_numbered(wanted, given):
        return frame
    missing = [name for name in wanted if name not in given]
    unknown = [name for name in given if name not in wanted]
    if missing or unknown:
        raise ValueError(
            f"the columns differ from the problem's: {missing[:5]} are missing, and "
            f"{unknown[:5]} are new"
        )
    if len(set(given)) < len(given):
        raise ValueError("the columns are in another order than the problem's, and names repeat")
    return frame[list(wanted)]
