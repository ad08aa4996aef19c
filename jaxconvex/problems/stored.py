"""Opening a problem that was pickled in format 1, which kept all its parts side by side."""

import dataclasses
from typing import Any

from jaxconvex.core import arguments
from jaxconvex.problems.constants import LossConstants
from jaxconvex.problems.linear import Linear, Link
from jaxconvex.problems.sources import Finite, NoLoss, Objective, Source, source_of


def source_of_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """The parts of a problem that format 1 lacks, and its start as JAX arrays."""
    w0 = arguments.point("w0", state["w0"])
    names = {field.name for field in dataclasses.fields(LossConstants)}  # type: ignore[arg-type]
    constants = LossConstants(**{name: state[name] for name in names & set(state)})
    source = _source(state, w0)
    if isinstance(source, Finite):
        source = source._replace(weights=state["weights"], thresholds=state["thresholds"])
    return {"source": source, "constants": constants, "w0": w0}


def _source(state: dict[str, Any], w0: Any) -> Source:
    if "link" in state:
        return Linear(
            data=state["data"],
            weights=None,
            thresholds=None,
            link=Link.of(state["link"], w0.dtype),
            l2=state["l2"],
            intercept=state["intercept"],
        )
    if state["loss"] is None:
        return NoLoss()
    if state["args"]:
        return Objective.of(state["loss"], w0, state["args"])
    return source_of(state["loss"], state["sampler"] or state["data"], w0, risk=state["exact_risk"])
