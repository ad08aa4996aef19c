"""Convex optimisation and learning in JAX, with statistical checks of convergence bounds."""
