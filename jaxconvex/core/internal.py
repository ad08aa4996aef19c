"""Declaring a member of a public class to be for the library's own files."""

from typing import TypeVar

T = TypeVar("T")


def internal(function: T) -> T:
    """Mark a method, or a property's getter, as an interface between files but not a promise.

    It is left out of the manual's reference, and may change in any release.
    """
    vars(function)["is_internal"] = True
    return function


def internal_names(cls: type) -> list[str]:
    """The members that this class, or one of its bases, has marked."""

    def is_marked(member: object) -> bool:
        function = getattr(member, "fget", None) or getattr(member, "__func__", member)
        return getattr(function, "is_internal", False) is True

    members = (item for base in cls.__mro__ for item in vars(base).items())
    return sorted({name for name, member in members if is_marked(member)})
