"""One file for each place where jobs run. See `Executor` in lane/protocols.py."""
