"""Run actlet programs in hardened Docker containers."""
