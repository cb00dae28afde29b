"""The command line, the Invoke tasks and the Nox sessions: each parses, calls and shows.

A command imports what it calls only when it runs, so that help and completion answer at once.
"""
