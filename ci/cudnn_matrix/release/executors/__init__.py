"""One file for each place where jobs run. See `Executor` in release/jobs.py."""
