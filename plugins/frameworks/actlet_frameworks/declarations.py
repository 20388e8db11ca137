"""What the user declares about a framework's tools, and what all adapters say of them."""

from collections.abc import Collection, Iterable

from pydantic import ValidationError

from actlet import ActionError, ActionOptions, ConfigurationError

OPEN_CONTRACT = {"description": "Open: the tool declares no result type."}


class Declarations:
    """A tool is a write unless it is named in `read_only`, and exclusive unless in `parallel`."""

    def __init__(
        self, names: Collection[str], read_only: Collection[str], parallel: Collection[str]
    ) -> None:
        for option, given in (("read_only", read_only), ("parallel", parallel)):
            if not isinstance(given, Iterable) or isinstance(given, str):
                raise ConfigurationError(f"{option} is a list of tool names, not {given!r}.")
            if unknown := [name for name in given if name not in names]:
                raise ConfigurationError(f"{option} has {unknown}, but the tools are {[*names]}.")
        self._read_only = read_only
        self._parallel = parallel

    def options(self, name: str) -> ActionOptions:
        reads = name in self._read_only
        return {
            "side_effect_level": "read" if reads else "write",
            "replay_safe": reads,
            "concurrency_mode": "parallel" if name in self._parallel else "exclusive",
        }


def refusal(error: ValidationError) -> ActionError:
    """A validator's complaints, without the values."""
    lines = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:3])
    return ActionError("; ".join(lines))
