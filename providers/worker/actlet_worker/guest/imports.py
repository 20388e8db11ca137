"""Imports for a worker that cannot open files: the host supplies modules and time zones."""

import io
import marshal
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from types import ModuleType
from typing import Any

from . import wire
from .link import Link


class HostModules:
    """A finder for the standard library. `extensions` were mapped in before sealing."""

    def __init__(self, link: Link, extensions: dict[str, str]) -> None:
        self._link = link
        self._extensions = extensions

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if origin := self._extensions.get(name):
            return ModuleSpec(name, ExtensionFileLoader(name, origin), origin=origin)
        found, code = self._link.request(wire.MODULE, name)
        if found == wire.ABSENT:
            return None
        loader: Any = self
        return ModuleSpec(name, loader, loader_state=code, is_package=found == wire.PACKAGE)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        module.__file__ = f"<{module.__name__}>"
        exec(marshal.loads(module.__spec__.loader_state), vars(module))


class HostZones:
    """A finder that points `zoneinfo` at the host, since an image may have no zone data."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader) if name == "zoneinfo._tzpath" else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        __import__("zoneinfo._common")
        common: Any = sys.modules["zoneinfo._common"]

        def load(key: str) -> io.BytesIO:
            found, data = self._link.request(wire.ZONE, key or "?")
            if found == wire.ABSENT:
                raise common.ZoneInfoNotFoundError(f"No time zone found with key {key}")
            return io.BytesIO(data)

        common.load_tzdata = load
        vars(module).update(
            TZPATH=(),
            InvalidTZPathWarning=RuntimeWarning,
            find_tzfile=lambda key: None,
            reset_tzpath=lambda to=None: None,
            available_timezones=lambda: set(self._link.request(wire.ZONE, "")[1].decode().split()),
        )
