"""The worker design that the `local`, `docker` and `gvisor` providers share.

A provider subclasses `pool.WorkerPool`, and says how a fork server is launched and reached.
"""
