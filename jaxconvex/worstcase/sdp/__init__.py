"""Semidefinite programs: their rows, in floats or fractions, and the solver."""
