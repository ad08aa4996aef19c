"""Where released modules went, so that old pickles and old imports still find what they name."""

import importlib
import importlib.abc
import importlib.machinery
import sys
from types import ModuleType
from typing import Any

MOVED = {
    "claims.gauges": ["claims.metrics"],
    "maths.arguments": ["core.arguments"],
    "maths.losses": ["problems.losses"],
    "maths.struct": ["core.struct"],
    "maths.tracing": ["analysis"],
    "maths.tracing.analysis": ["analysis.analysis"],
    "maths.trees": ["core.trees"],
    "theory": [],
    "theory.bounds": ["claims.bounds"],
    "theory.checks": ["counterexamples.checks"],
    "theory.claims": ["claims.bound", "claims.quantities"],
    "theory.constants": ["claims.constants"],
    "theory.counterexamples": ["counterexamples.search"],
    "theory.datasets": ["problems.datasets"],
    "theory.evidence": ["counterexamples.evidence"],
    "theory.hypotheses": ["claims.hypotheses"],
    "theory.instances": ["claims.instances"],
    "theory.intervals": ["maths.intervals"],
    "theory.learnability": ["studies.learnability"],
    "theory.margins": ["certificates.margins", "studies.separation"],
    "theory.optimum": ["certificates.optimum"],
    "theory.report": ["verdicts.report"],
    "theory.theorems": ["studies.theorems"],
    "theory.verify": ["verdicts.verify"],
    "worstcase.family": ["worstcase.classes.family"],
    "worstcase.pieces": ["worstcase.instances.pieces"],
    "worstcase.program": [],
    "worstcase.proof": ["worstcase.proofs.proof"],
}
"""From a module of the first release to those that now hold its names."""

RENAMED = {
    "claims.quantities._Gauged": "claims.quantities._BuiltIn",
    "methods.base.Context": "methods.oracle.Oracle",
    "methods.gradient.Fista": "methods.accelerated.Fista",
    "methods.gradient.FistaState": "methods.accelerated.FistaState",
    "methods.gradient.fista": "methods.accelerated.fista",
    "problems.linear.LinearProblem": "problems.problem.Problem",
    "problems.linear.linear_problem": "problems.problem.linear_problem",
    "problems.problem.Evidence": "problems.constants.Evidence",
    "worstcase.combinations.Move": "worstcase.combinations.ProximalStep",
    "worstcase.instances.Instance": "worstcase.instances.instance.Instance",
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
