"""Finds the cuDNN calls that made a command slower, with no help from the command."""
