import dataclasses

import chex
import jax
import pytest

from jaxconvex.core.struct import Struct, static


class Size(Struct):
    value: float
    unit: str = static(default="m")

    def __post_init__(self):
        if self.value < 0:
            raise ValueError("negative")


class Area(Size):
    depth: float = 1.0


def test_only_static_fields_compile_again():
    read = jax.jit(chex.assert_max_traces(lambda size: size.value * len(size.unit), n=1))
    assert [read(Size(1.0)), read(Size(2.0))] == [1, 2]
    with pytest.raises(AssertionError, match="traced"):
        read(Size(3.0, "km"))


def test_checks_run_for_the_user_but_not_for_jax():
    with pytest.raises(ValueError, match="negative"):
        Area(-1.0)
    assert repr(jax.tree.map(lambda x: -x, Area(2.0, "km"))) == (
        "Area(value=-2.0, unit='km', depth=-1.0)"
    )


def test_values_are_frozen():
    size = Size(1.0)
    with pytest.raises(dataclasses.FrozenInstanceError):
        size.value = 2.0
    assert (size._replace(value=2.0).value, size.value) == (2, 1)


def test_a_leaf_is_found_by_the_name_of_its_field():
    leaves = jax.tree.leaves_with_path(Area(2.0, "km"))
    assert [jax.tree_util.keystr(path) for path, _ in leaves] == [".value", ".depth"]
