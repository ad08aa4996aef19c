"""Results as plain data, and back. Plain data holds dicts, lists, text, numbers and None."""

import dataclasses
import math
import typing
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jaxconvex.certificates.optimum import Optimum
from jaxconvex.counterexamples.evidence import Support
from jaxconvex.frontends import pytrees
from jaxconvex.frontends.sweeps.grid import Grid
from jaxconvex.frontends.sweeps.result import CellResult, Sweep
from jaxconvex.running.solution import Solution
from jaxconvex.studies.table import Result, TheoremTable
from jaxconvex.verdicts.comparison import Comparison, Curve
from jaxconvex.verdicts.rates import Rate
from jaxconvex.verdicts.report import Check, Report, Verdict
from jaxconvex.verdicts.whole_class import follows_from
from jaxconvex.verdicts.worst import WorstCase

T = TypeVar("T")

Data = dict[str, Any]


def _fields(value: Any, **converted: Any) -> Data:
    """A dataclass's fields, with some of them replaced."""
    names = [field.name for field in dataclasses.fields(value)]
    return {name: getattr(value, name) for name in names} | converted


def _built(cls: type[T], data: Data, **converted: Any) -> T:
    """A dataclass from stored fields, which are checked, and from those already converted.

    A field with a default may be missing, and an entry that is no field is ignored.
    """
    hints = typing.get_type_hints(cls)
    stored = {name: data[name] for name in hints if name in data and name not in converted}
    for name, value in stored.items():
        hint = typing.get_origin(hints[name]) if name == "record" else hints[name]
        if type(value) is int and isinstance(0.0, hint):
            stored[name] = float(value)
        elif not isinstance(value, hint):
            raise ValueError(f"{name} cannot be {value!r:.40}")
    return cls(**stored, **converted)


def _optimum_data(best: Optimum | None) -> Data | None:
    return None if best is None else {"lower": best.lower, "upper": best.upper, "basis": best.basis}


def _optimum(data: Data | None) -> Optimum | None:
    return None if data is None else _built(Optimum, data, w=None)


def _check_data(check: Check) -> Data:
    return _fields(check, worst=check.worst and check.worst.to_dict())


def _check(data: Data) -> Check:
    kind = Rate if data["steps"] is None else WorstCase
    found = kind.from_dict(data["worst"]) if data.get("worst") else None
    check = _built(Check, data, verdict=Verdict(data["verdict"]), worst=found)
    if found and not follows_from(check, found):
        raise ValueError(f"the check at {check.steps} steps does not follow from its worst case")
    return check


def _report_data(report: Report) -> Data:
    return _fields(
        report,
        checks=list(map(_check_data, report.checks)),
        hypotheses={name: _fields(support) for name, support in report.hypotheses.items()},
        optimum=_optimum_data(report.optimum),
    )


def _report(data: Data) -> Report:
    if not data["checks"]:
        raise ValueError("it has no checks")
    checks = tuple(map(_check, data["checks"]))
    is_of_class = "class" in data["record"]
    for check, stored in zip(checks, data["checks"], strict=True):
        is_decided = check.verdict in (Verdict.HOLDS, Verdict.VIOLATED)
        if is_of_class and is_decided and stored.get("worst", True) is None:
            raise ValueError(f"the check at {check.steps} steps has lost its worst case")
    return _built(
        Report,
        data,
        checks=checks,
        hypotheses={name: _built(Support, entry) for name, entry in data["hypotheses"].items()},
        optimum=_optimum(data["optimum"]),
    )


def _comparison_data(result: Comparison) -> Data:
    return {
        "quantity": result.quantity,
        "optimum": _optimum_data(result.optimum),
        "record": result.record,
        # A list keeps its order in any program that reads and writes JSON.
        "curves": [{"name": name} | _fields(curve) for name, curve in result.curves.items()],
    }


def _comparison(data: Data) -> Comparison:
    if not data["curves"]:
        raise ValueError("it has no curves")
    curves = {str(entry["name"]): _curve(entry) for entry in data["curves"]}
    return _built(Comparison, data, curves=curves, optimum=_optimum(data["optimum"]), problem=None)


def _curve(data: Data) -> Curve:
    arrays = {name: np.array(data[name], float) for name in ("gradients", "values", "doubt")}
    steps = np.array(data["steps"], np.int64)
    shapes = {arrays["gradients"].shape, arrays["values"].shape[1:], arrays["doubt"].shape}
    if shapes != {(steps.size,)} or steps.ndim != 1:
        raise ValueError(f"the curve {data['name']!r} needs one entry for each checkpoint")
    if any(np.isnan(array).any() for array in arrays.values()):
        raise ValueError(f"the curve {data['name']!r} has an entry that is not a number")
    low, high = map(float, data["limits"])
    unsolved = np.broadcast_to(np.array(data.get("unsolved", 0), np.int64), steps.shape)
    return _built(Curve, data, steps=steps, limits=(low, high), unsolved=unsolved, **arrays)


def _theorems_data(table: TheoremTable) -> Data:
    return {"checks": [_check_data(result.check) | result.extras for result in table.results]}


def _theorems(data: Data) -> TheoremTable:
    return TheoremTable(tuple(_built(Result, row, check=_check(row)) for row in data["checks"]))


def _solution_data(solution: Solution) -> Data:
    return {name: pytrees.to_data(part) for name, part in _fields(solution).items()}


def _solution(data: Data) -> Solution:
    names = [field.name for field in dataclasses.fields(Solution)]  # type: ignore[arg-type]
    return Solution(**{name: pytrees.from_data(data[name]) for name in names})


def _sweep_data(study: Sweep) -> Data:
    name = next(name for name, kind in KINDS.items() if isinstance(study.results[0], kind.type))
    return {
        "grid": [{"name": name, "values": values} for name, values in study.grid.items()],
        "kind": name,
        "results": list(map(KINDS[name].to_data, study.results)),
    }


def _sweep(data: Data) -> Sweep:
    grid = Grid.of({axis["name"]: axis["values"] for axis in data["grid"]})
    results = tuple(map(KINDS[data["kind"]].from_data, data["results"]))
    if len(results) != len(grid.points) or not isinstance(results[0], CellResult):
        raise ValueError("it needs a report, a comparison or a worst case for each point")
    return Sweep(grid.axes, results)


class Kind(NamedTuple):
    """A type of result that can be stored."""

    type: type
    to_data: Callable[[Any], Data]
    from_data: Callable[[Data], Any]


KINDS = {
    "report": Kind(Report, _report_data, _report),
    "comparison": Kind(Comparison, _comparison_data, _comparison),
    "worst case": Kind(WorstCase, WorstCase.to_dict, WorstCase.from_dict),
    "rate": Kind(Rate, Rate.to_dict, Rate.from_dict),
    "theorems": Kind(TheoremTable, _theorems_data, _theorems),
    "solution": Kind(Solution, _solution_data, _solution),
    "sweep": Kind(Sweep, _sweep_data, _sweep),
}
"""By the name that a file gives it. A name is never changed or used again."""


def has_worst_case(result: Any) -> bool:
    """Whether it is a worst case, or a result that holds one."""
    if isinstance(result, Sweep):
        return any(map(has_worst_case, result.results))
    checks = result.checks if isinstance(result, Report) else ()
    return isinstance(result, WorstCase | Rate) or any(check.worst for check in checks)


def kind_of_printed(data: Data) -> str | None:
    """The kind of what the command line's `--json` printed, if that is what this is."""
    if not {"verdict", "checks"} <= data.keys():
        return None
    return "report" if "claim" in data else "theorems"


def with_infinities(printed: Data) -> Data:
    """`--json` prints an infinite figure as null. Where the figure stands tells its sign."""
    restored = printed | {"checks": list(map(_check_with_infinities, printed["checks"]))}
    if printed.get("optimum"):
        restored["optimum"] = _filled(printed["optimum"], lower=-math.inf, upper=math.inf)
    return restored


def _check_with_infinities(check: Data) -> Data:
    if not check["trials"]:
        return check
    if check["diverged"] or check["verdict"] == Verdict.VIOLATED:
        check = _filled(check, estimate=math.inf)
    # No bound is violated by a lower limit of minus infinity.
    lower = math.inf if check["verdict"] == Verdict.VIOLATED else -math.inf
    return _filled(check, lower=lower, upper=math.inf, allowance=math.inf)


def _filled(data: Data, **defaults: float) -> Data:
    return data | {name: value for name, value in defaults.items() if data[name] is None}
