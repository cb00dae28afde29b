"""The command line, the Invoke tasks and the Nox sessions: each parses, calls and shows."""
