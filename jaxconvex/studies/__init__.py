"""Demonstrations of the theory: the table of theorems, learnability and separation."""
