"""Runs builds and checks in order, and gathers their results."""
