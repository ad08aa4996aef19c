"""What is known of a problem's losses on its domain, and on what grounds."""

import dataclasses
import math
from typing import Any

from jaxconvex.core import arguments
from jaxconvex.core.struct import Struct, static
from jaxconvex.core.trees import PyTree


@dataclasses.dataclass(frozen=True)
class Evidence:
    """Whether convexity is proved, or what stopped the proof, and what the user only declared."""

    convex: bool = False
    declared: frozenset[str] = frozenset()
    obstacle: str | None = None


class LossConstants(Struct):
    """The constants of `Problem`. Each default claims nothing. `noise` is the variance's root."""

    lipschitz: Any = math.inf
    smoothness: Any = math.inf
    strong_convexity: Any = 0.0
    loss_range: tuple[Any, Any] = (-math.inf, math.inf)
    risk_smoothness: Any = math.inf
    largest_entry: Any = math.inf
    noise: Any = math.inf
    noise_at_minimiser: Any = math.inf
    optimum: tuple[Any, Any] | None = None
    minimiser: PyTree = None
    evidence: Evidence = static(default=Evidence())

    def declaring(self, declarations: dict[str, Any]) -> "LossConstants":
        """These constants, with the user's declarations in place of what was derived."""
        values = {name: value for name, value in declarations.items() if name != "convex"}
        declared = self.evidence.declared | set(declarations)
        evidence = dataclasses.replace(self.evidence, declared=declared)
        return self._replace(**values, evidence=evidence)

    def declarations(self) -> dict[str, Any]:
        """What `declaring` needs to make the same declarations again."""
        found = {name: vars(self).get(name, True) for name in self.evidence.declared}
        return {name: value for name, value in found.items() if value is not None}


def checked_declarations(**given: Any) -> dict[str, Any]:
    """The keywords of `Problem` that were given, as numbers and pairs."""
    declarations = {name: value for name, value in given.items() if value is not None}
    for name in {"lipschitz", "smoothness", "strong_convexity"} & set(declarations):
        declarations[name] = arguments.positive(name, given[name], or_zero=True)
    for name in {"loss_range", "optimum"} & set(declarations):
        declarations[name] = _interval(name, given[name])
    if "variance" in declarations:
        variance = arguments.positive("variance", declarations.pop("variance"), or_zero=True)
        declarations["noise"] = variance**0.5
    return declarations


def _interval(name: str, given: Any) -> tuple[Any, Any]:
    if not isinstance(given, tuple | list):
        return (arguments.number(name, given),) * 2
    if len(given) != 2 or not given[0] <= given[1]:
        raise ValueError(f"{name} must be a pair (low, high) in order, got {given}")
    return float(given[0]), float(given[1])
