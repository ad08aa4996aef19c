"""Declaring a member of a public class to be for the library's own files."""

from typing import TypeVar

T = TypeVar("T")


def internal(function: T) -> T:
    """Mark a method, or a property's getter, as an interface between files but not a promise.

    It is left out of the manual's reference, and may change in any release.
    """
    vars(function)["is_internal"] = True
    return function


def is_internal(member: object) -> bool:
    """Whether a member of a class was marked with `internal`."""
    for wrapped in ("fget", "func", "__func__"):
        member = getattr(member, wrapped, member)
    return getattr(member, "is_internal", False) is True
