"""One file for each way to build a project. See `Builder` in lane/protocols.py."""
