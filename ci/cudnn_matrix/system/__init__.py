"""Processes, files, errors and the console."""
