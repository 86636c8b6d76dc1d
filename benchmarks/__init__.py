"""Towline beside its peers, on one lab. `make bench` runs them all; `python -m benchmarks.NAME` runs one."""
