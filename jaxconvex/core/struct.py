"""The base class that makes the library's values frozen pytrees."""

import copy
import dataclasses
from typing import Any, Self, dataclass_transform

import jax


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """Declare a field that is compiled in, so that a new value compiles again."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Struct:
    """A frozen dataclass whose fields are pytree children unless declared `static`.

    `__post_init__` runs when a user builds the value, not when JAX rebuilds it from leaves, so it
    is the place to check arguments.
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False)(cls)
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        fixed = [f.name for f in fields if f.metadata.get("static")]
        traced = [f.name for f in fields if not f.metadata.get("static")]

        def flatten(value: Struct) -> tuple[list[Any], tuple[Any, ...]]:
            return [getattr(value, n) for n in traced], tuple(getattr(value, n) for n in fixed)

        def unflatten(constants: tuple[Any, ...], children: Any) -> Struct:
            value = object.__new__(cls)
            value._set(**dict(zip(fixed + traced, (*constants, *children), strict=True)))
            return value

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)

    def _set(self, **values: Any) -> None:
        vars(self).update(values)

    def _replace(self, **values: Any) -> Self:
        """A copy with other field values, which are not checked."""
        other = copy.copy(self)
        other._set(**values)
        return other
