"""Proofs at one horizon: the exact check, and what proposes weights to it and writes them out."""
