"""Run actlet programs behind gVisor."""
