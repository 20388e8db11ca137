"""The code that runs behind the wall. It uses the standard library alone, on Python 3.10+.

Nothing here is a defence: a program can replace any of it. The wall is the kernel and the host.
"""
