"""The base class that makes the library's values frozen pytrees."""

import abc
import dataclasses
from collections.abc import Iterable
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import jax

from jaxconvex.core.internal import internal
from jaxconvex.core.precision import as_written, finish_opening, keep_precision, open_in_float64

T = TypeVar("T")


def documented(value: T, text: str | None) -> T:
    """A frozen value with a docstring of its own, which `help` shows in place of its class's."""
    object.__setattr__(value, "__doc__", text)
    return value


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """Declare a field that is compiled in, so that a new value compiles again."""
    return dataclasses.field(default=default, metadata={"static": True})


def _is_users_own(cls: type) -> bool:
    return not cls.__module__.startswith("jaxconvex.")


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Struct(abc.ABC):  # noqa: B024
    """A frozen dataclass whose fields are pytree children unless declared `static`.

    `__post_init__` runs when a user builds the value, not when JAX rebuilds it from leaves, so it
    is the place to check arguments. As in a named tuple, `_replace` and `_set` are for any file:
    their underscore only keeps them clear of a subclass's fields.
    """

    _hooks: ClassVar[tuple[str, ...]] = ()
    """The methods that a user's subclass supplies. They are always traced in the user's mode."""

    _as_hook: ClassVar[Any] = staticmethod(as_written)
    """What each of those is wrapped in."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False)(cls)
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        fixed = [field.name for field in fields if field.metadata.get("static")]
        traced = [field.name for field in fields if not field.metadata.get("static")]
        keys = [jax.tree_util.GetAttrKey(name) for name in traced]

        def flatten(value: Struct) -> tuple[list[Any], tuple[Any, ...]]:
            children = [getattr(value, name) for name in traced]
            return children, tuple(getattr(value, name) for name in fixed)

        def flatten_with_keys(value: Struct) -> tuple[list[Any], tuple[Any, ...]]:
            children, constants = flatten(value)
            return list(zip(keys, children, strict=True)), constants

        def unflatten(constants: tuple[Any, ...], children: Iterable[Any]) -> Struct:
            value = object.__new__(cls)
            vars(value).update(zip(fixed + traced, (*constants, *children), strict=True))
            return value

        # `register_dataclass` would rebuild a value through `__init__`, and so run its checks.
        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

        if _is_users_own(cls):
            for name in set(cls._hooks) & set(vars(cls)):
                setattr(cls, name, cls._as_hook(vars(cls)[name]))

    @property
    @internal
    def is_users_own(self) -> bool:
        """Whether its class is a user's own, not the library's."""
        return _is_users_own(type(self))

    def _set(self, **values: Any) -> None:
        vars(self).update(values)

    def _replace(self, **values: Any) -> Self:
        """A copy with other field values, which are not checked."""
        other = object.__new__(type(self))
        other._set(**(vars(self) | values))
        return other

    def __copy__(self) -> Self:
        return self._replace()

    def __getstate__(self) -> dict[str, Any]:
        return {name: keep_precision(value) for name, value in vars(self).items()}


class Stored(Struct):
    """A value that users pickle, whose arrays open in the precision in which they were stored."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        value = super().__new__(cls)
        if not (args or kwargs):  # Only a pickle gives none.
            open_in_float64(value)
        return value

    def __setstate__(self, state: dict[str, Any]) -> None:
        finish_opening(self)
        self._restore(state)

    def _restore(self, state: dict[str, Any]) -> None:
        self._set(**state)
