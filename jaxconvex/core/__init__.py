"""Pytree values, argument checks, and everything that is about XLA or a device."""
