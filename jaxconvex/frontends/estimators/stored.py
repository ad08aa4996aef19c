"""Opening an estimator pickled in format 1, which had no `Learner` and no class weights."""

from typing import Any

import numpy as np

from jaxconvex.frontends.estimators.partial_fit import Learner
from jaxconvex.frontends.estimators.units import Units
from jaxconvex.frontends.scaling import Moments, Scaling

_FITTED_IN_FORMAT_1 = ("_scaling", "_target", "_w", "_states", "_seen", "_mass", "_stiffness")


def upgraded(state: dict[str, Any], *, is_classifier: bool) -> dict[str, Any]:
    """The attributes of a pickle in any format, as an estimator has them today."""
    is_fit_of_format_1 = "_scaling" in state
    # Such a fit penalised its intercept. It keeps that objective, which its gap speaks of.
    defaults: dict[str, Any] = {"penalize_intercept": is_fit_of_format_1}
    if is_classifier:
        defaults["class_weight"] = None
    if "classes_" in state:
        defaults["_class_totals"] = np.zeros(len(state["classes_"]))
    state = defaults | state
    if is_fit_of_format_1:
        state["_learner"] = _learner(state)
        for name in _FITTED_IN_FORMAT_1:
            state.pop(name, None)
    return state


def _learner(state: dict[str, Any]) -> Learner:
    columns = state["_scaling"]
    target = state.get("_target")
    mass = float(state["_mass"])
    return Learner(
        seen=state["_seen"],
        columns=_moments(columns, mass),
        target=None if target is None else _moments(target, mass),
        units=Units(columns, Scaling.identity(1) if target is None else target),
        iterate=state["_w"],
        average=state["_w"],
    )


def _moments(scaling: Scaling, mass: float) -> Moments:
    """Moments that give this scaling, for a model that has kept nothing else of its rows."""
    share = np.where(scaling.shift != 0, 1.0, 0.25)
    unit = np.abs(scaling.shift) + scaling.scale
    mean = scaling.shift / unit
    variance = share * (scaling.scale / unit) ** 2
    return Moments(mass=mass, share=share, unit=unit, mean=mean, variance=variance)
