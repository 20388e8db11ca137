"""Two built-in Actions with which a model or program explores a large catalog."""

from .actions import Action
from .calls import Caller
from .catalog import View
from .rendering import Renderer

DISCOVERY_ACTIONS: tuple[str, ...] = ()


def discovery_action(view: View, renderer: Renderer, name: str, caller: Caller) -> Action:
    raise KeyError(name)
