"""Benchmarks. `benchmarks/run NAME` runs one."""
