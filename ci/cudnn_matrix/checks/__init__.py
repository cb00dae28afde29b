"""Judges a source tree or a build."""
