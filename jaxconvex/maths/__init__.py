"""Kinks, losses, convex sets, penalties and the analysis of a traced function."""
