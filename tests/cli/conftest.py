from support.cli import actlet  # noqa: F401
