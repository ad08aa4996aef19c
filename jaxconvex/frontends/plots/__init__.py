"""Figures. Each function draws on `ax`, or on a new pyplot figure, and returns the axes."""

from jaxconvex.frontends.plots.comparisons import curves
from jaxconvex.frontends.plots.grids import grid
from jaxconvex.frontends.plots.instances import instance
from jaxconvex.frontends.plots.parameters import tuning
from jaxconvex.frontends.plots.rates import rate
from jaxconvex.frontends.plots.reports import excess
from jaxconvex.frontends.plots.shapes import losses, path, separator

__all__ = ["curves", "excess", "grid", "instance", "losses", "path", "rate", "separator", "tuning"]
