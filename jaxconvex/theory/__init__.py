"""Bounds, certified optima, confidence intervals, verdicts and hard instances."""
