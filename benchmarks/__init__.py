"""Benchmarks. `python3 dev.py bench [suite]` runs one."""
