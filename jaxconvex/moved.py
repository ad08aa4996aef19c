"""Where the classes and functions went that a stored pickle may name.

A class whose fields have changed reads the old ones with the `stored.py` of its own folder.
"""

import importlib
import importlib.abc
import importlib.machinery
import sys
from types import ModuleType
from typing import Any

MOVED = {
    "claims.gauges": ["claims.metrics"],
    "maths.losses": ["problems.losses"],
    "theory": [],
    "theory.evidence": ["counterexamples.evidence"],
    "theory.margins": ["certificates.margins"],
    "theory.optimum": ["certificates.optimum"],
    "theory.report": ["verdicts.report"],
    "worstcase.family": ["worstcase.classes.family"],
    "worstcase.pieces": ["worstcase.instances.pieces"],
    "worstcase.program": [],
    "worstcase.proof": ["worstcase.proofs.proof"],
}
"""From a module that is gone to those that now hold its names."""

RENAMED = {
    "claims.quantities._Gauged": "claims.quantities._BuiltIn",
    "methods.gradient.Fista": "methods.accelerated.Fista",
    "methods.gradient.FistaState": "methods.accelerated.FistaState",
    "methods.schedules.Power": "methods.schedules.PowerLaw",
    "methods.schedules.Table": "methods.schedules.Tabulated",
    "problems.linear.LinearProblem": "problems.problem.Problem",
    "problems.problem.Evidence": "problems.constants.Evidence",
    "verdicts.comparison.Difference": "verdicts.estimates.Interval",
    "worstcase.combinations.Move": "worstcase.combinations.ProximalStep",
    "worstcase.instances.Instance": "worstcase.instances.interpolated.Interpolated",
    "worstcase.program.Program": "worstcase.proofs.stored.Cached",
    "worstcase.program.Row": "worstcase.proofs.stored.Cached",
}
"""The same for single names, whose first module is still there."""

_PREFIX = "jaxconvex."


class _Forwarder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports an old module as one that looks its names up in their new homes."""

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:  # type: ignore[override]
        if name.startswith(_PREFIX) and name.removeprefix(_PREFIX) in MOVED:
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def exec_module(self, module: ModuleType) -> None:
        for home in MOVED[module.__name__.removeprefix(_PREFIX)]:
            names = vars(importlib.import_module(_PREFIX + home))
            vars(module).update({k: v for k, v in names.items() if not k.startswith("__")})


def install() -> None:
    """Make the old modules importable. A module that exists is always found first."""
    sys.meta_path.append(_Forwarder())
    for old, new in RENAMED.items():
        module, name = _find(old)
        setattr(module, name, getattr(*_find(new)))


def _find(path: str) -> tuple[ModuleType, str]:
    module, _, name = path.rpartition(".")
    return importlib.import_module(_PREFIX + module), name
