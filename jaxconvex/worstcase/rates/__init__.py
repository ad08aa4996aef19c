"""Bounds for every T, from one step of a method and a potential that it does not increase."""
