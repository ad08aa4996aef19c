"""Measuring runs, judging them, and reporting the result."""
