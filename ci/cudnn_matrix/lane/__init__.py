"""One lane: the project built against one SDK, and tested on it. Begin with run.py."""
