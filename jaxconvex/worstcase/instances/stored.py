"""Opening a saved instance, of any kind."""

from typing import Any

from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.instances.hubers import Huber
from jaxconvex.worstcase.instances.instance import Instance
from jaxconvex.worstcase.instances.interpolated import Interpolated
from jaxconvex.worstcase.instances.maxima import MaxOfCoordinates
from jaxconvex.worstcase.instances.ramps import Incline
from jaxconvex.worstcase.instances.terraces import Terrace
from jaxconvex.worstcase.instances.vees import Vee
from jaxconvex.worstcase.instances.wells import Wells

_KINDS: tuple[type[Instance], ...] = (
    Interpolated,
    Wells,
    Huber,
    Vee,
    Incline,
    MaxOfCoordinates,
    Terrace,
)


def instance_from(data: dict[str, Any], family: ProblemClass) -> Instance:
    """The inverse of `Instance.to_dict`. Raises `ValueError` unless it lies in the class."""
    fields = dict(data)
    name = fields.pop("kind", Interpolated.kind)  # Version 1 had no other.
    kinds = {kind.kind: kind for kind in _KINDS}
    if name not in kinds:
        raise ValueError(f"this jaxconvex knows no instance of kind {name!r}")
    instance = kinds[name].from_fields(fields, family)
    if not instance.is_in_class:
        raise ValueError("the stored instance is not in the class")
    return instance
