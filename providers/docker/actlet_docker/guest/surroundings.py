"""What the fork server finds in its container, and what it hides from workers."""

import ctypes
import os
import pkgutil
import struct
import sys
from typing import Any

found: dict[str, Any] = {}
"""For the probe, since a sealed worker could not find these out."""

_TOOLING = {"pip", "pkg_resources", "setuptools", "sitecustomize", "wheel"}
_SYSLOG_READ_ALL = 3
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # Landlock's, on every machine
_PATH_BENEATH = 1
_READ_FILE, _READ_DIR = 4, 8

_libc = ctypes.CDLL(None)


def survey(wanted: list[str] | None) -> list[str]:
    """Returns the packages to tell of: the `wanted` ones that are here, or else all."""
    stdlib = os.path.dirname(os.__file__)
    folders = [path for path in sys.path if path not in (stdlib, f"{stdlib}/lib-dynload")]
    names = {module.name for module in pkgutil.iter_modules(folders)}
    if wanted is None:
        wanted = sorted(name for name in names - _TOOLING if not name.startswith("_"))
    packages = [name for name in wanted if name in names and name.isidentifier()]
    # gVisor makes up a boot log. Linux shows a container none.
    log = ctypes.create_string_buffer(4096)
    _libc.klogctl(_SYSLOG_READ_ALL, log, len(log) - 1)
    gvisor = b"Starting gVisor" in log.value.partition(b"\n")[0]
    found.update(packages=packages, gvisor=gvisor, server=os.getpid())
    return packages


def hide_proc() -> None:
    """With Landlock, let nothing in /proc or /sys be opened. The probe judges what is left."""
    handled = struct.pack("=Q", _READ_FILE | _READ_DIR)
    ruleset = _libc.syscall(_CREATE_RULESET, handled, ctypes.c_size_t(len(handled)), 0)
    if ruleset < 0:
        return
    for entry in os.scandir("/"):
        if entry.name not in ("proc", "sys") and not entry.is_symlink():
            fd = os.open(entry.path, os.O_PATH)
            rule = struct.pack("=Qi", _READ_FILE | (_READ_DIR if entry.is_dir() else 0), fd)
            _libc.syscall(_ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
            os.close(fd)
    _libc.syscall(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
