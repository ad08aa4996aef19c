"""What a function's jaxpr tells: right subgradients, proved curvature and derived constants."""

from jaxconvex.maths.tracing.analysis import Analysis, Curvature, analyze
from jaxconvex.maths.tracing.subgradients import safe, subgradient

__all__ = ["Analysis", "Curvature", "analyze", "safe", "subgradient"]
