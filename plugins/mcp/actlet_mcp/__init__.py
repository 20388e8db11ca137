"""MCP tools as Actions (`connect`), and a runtime as an MCP server (`Gateway`)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .config import Problem
    from .servers import Servers, connect

__all__ = ["Problem", "Servers", "connect"]

_HOMES = {"Problem": "config", "Servers": "servers", "connect": "servers"}


def __getattr__(name: str) -> Any:
    # Every Runtime imports this module, and the MCP SDK is slow to import.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
