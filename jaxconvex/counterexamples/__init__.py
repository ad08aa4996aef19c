"""Searches for a witness against a hypothesis."""
