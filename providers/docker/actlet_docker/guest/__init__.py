"""What a container runs besides the shared guest, to whose package these modules are added.

They use the standard library alone, on Python 3.10+.
"""
