"""One file for each way to run a project's tests. See `Runner` in lane/protocols.py."""
