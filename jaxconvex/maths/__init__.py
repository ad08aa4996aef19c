"""Kinks, convex sets, penalties and confidence limits."""
