"""The checked arguments of one call of `verify`."""

import dataclasses
import importlib.metadata
import math
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxconvex.certificates.optimum import Optimum
from jaxconvex.claims.bound import Bound
from jaxconvex.counterexamples.evidence import Support
from jaxconvex.methods.base import Method
from jaxconvex.verdicts.report import Check, Report


@dataclasses.dataclass(frozen=True)
class Request:
    """See `verify`. A horizon of None stands for all, and a size of None for the method's own."""

    bound: Bound
    horizons: list[Any]
    sizes: list[float | None]
    key: Array
    method: Any = None
    n: int | None = None
    error: float = 0.001
    approximate: bool = False
    stop_early: bool = True

    @property
    def cases(self) -> list[tuple[Any, float | None]]:
        """The horizon and step size of each check."""
        return [(steps, size) for steps in self.horizons for size in self.sizes]

    def limit(self, c: Any, steps: int) -> float:
        """The bound's value at these constants."""
        try:
            value = self.bound.value(c, steps)
        except (ZeroDivisionError, OverflowError):
            return math.inf
        return math.nan if isinstance(value, complex) else float(value)

    def chosen(self, c: Any, steps: int, size: float | None, *, draws: bool) -> Method:
        """The method to run in one check."""
        method = self.bound.prescribed(c, steps, self.method, draws=draws)
        return method if size is None else method.with_step(size)

    def report(
        self,
        checks: list[Check],
        supports: dict[str, Support],
        record: dict[str, Any],
        best: Optimum | None = None,
    ) -> Report:
        bound = self.bound
        kinds = {"always": "always", "expectation": "in expectation"}
        return Report(
            claim=bound.name,
            quantity=bound.quantity.name,
            kind=kinds.get(bound.kind, f"with probability {1 - (bound.delta or 0):g}"),
            checks=tuple(checks),
            hypotheses=supports,
            optimum=best,
            error=self.error,
            record=provenance(self.key)
            | {"n": self.n, "method replaced": self.method is not None}
            | record,
        )


def provenance(key: Array) -> dict[str, Any]:
    """The key and the versions that reproduce a result."""
    packages = ("jaxconvex", "jax", "optax")
    return {
        "key": np.asarray(jax.random.key_data(key)).tolist(),
        "key type": str(jax.random.key_impl(key)),
        "versions": {name: importlib.metadata.version(name) for name in packages},
    }
