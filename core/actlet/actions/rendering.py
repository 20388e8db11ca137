"""What a renderer is."""

from collections.abc import Sequence
from typing import Protocol

from .action import Action
from .catalog import View


class Renderer(Protocol):
    version: str

    def render(self, actions: Sequence[Action]) -> str:
        """Describe `actions` for a model. The same Actions give the same text, in any order."""


def render_sdk(view: View, renderer: Renderer) -> str:
    """The text for every Action that a program may call, rendered once for each view."""
    return view.memo(("sdk", id(renderer)), lambda: renderer.render(view.eligible))
