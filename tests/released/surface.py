"""The public names of the installed package, with their parameters and attributes."""

import dataclasses
import enum
import inspect

import jaxconvex as jc


def parameters(function):
    def plain(default):
        simple = isinstance(default, str | int | float | None) or default == ()
        return repr(default) if simple else "..."

    return [
        [p.name, p.kind.name, "required" if p.default is p.empty else plain(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def members(name, kind):
    if issubclass(kind, enum.Enum):
        return {f"{name}.{member.name}": repr(member.value) for member in kind}
    found = {name: parameters(kind)}
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    found |= {f"{name}.{field.name}": None for field in fields}
    for base in kind.__mro__:
        if base.__module__.startswith("jaxconvex"):
            for attribute in vars(base):
                value = getattr(kind, attribute, None)
                is_method = callable(value) and not isinstance(value, type)
                found[f"{name}.{attribute}"] = parameters(value) if is_method else None
    return {k: v for k, v in found.items() if "._" not in k and "set_" not in k}


def surface(owner=jc, prefix=""):
    """From each dotted name to its parameters, or to None if it is a plain value."""
    found = {}
    for short in [*owner.__all__, *(["estimators", "plots"] if owner is jc else [])]:
        name, value = prefix + short, getattr(owner, short)
        if inspect.ismodule(value):
            found |= surface(value, f"{name}.")
        elif inspect.isclass(value):
            found |= members(name, value)
        else:
            found[name] = parameters(value) if inspect.isfunction(value) else None
    return found
