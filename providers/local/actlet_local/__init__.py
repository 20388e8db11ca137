"""The `local` provider: sealed CPython processes, with no daemon, root or namespaces."""

from collections.abc import Mapping

from actlet import Provider, hookimpl

from .provider import LocalProvider

__all__ = ["LocalProvider"]


@hookimpl
def actlet_providers() -> Mapping[str, Provider]:
    return {"local": LocalProvider()}
