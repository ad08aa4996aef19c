"""What a function's jaxpr tells: right subgradients, proved curvature and derived constants."""

from jaxconvex.analysis.analysis import Analysis, Curvature, analyze
from jaxconvex.analysis.subgradients import subgradient, value_and_subgradient

__all__ = ["Analysis", "Curvature", "analyze", "subgradient", "value_and_subgradient"]
