"""`actlet sdk`: what a model is shown of a catalog, and what is left out."""

from itertools import groupby

from actlet import ConfigurationError, Runtime

from .loading import load_actions
from .options import ActionsOption, JsonFlag
from .terminal import count, print_json, print_note, print_text


def sdk(*, actions: ActionsOption = None, renderer: str = "v3", json: JsonFlag = False) -> None:
    """Print the SDK that a model is shown, and why any Action is excluded from it.

    Args:
        renderer: The renderer that writes the text.
    """
    if not actions:
        raise ConfigurationError("Name a file or module of Actions with --actions.")
    runtime = Runtime(load_actions(actions), renderer=renderer)
    view, text = runtime.catalog.view(), runtime.sdk()
    if json:
        eligible = [action.name for action in view.eligible]
        print_json({"sdk": text, "eligible": eligible, "excluded": view.exclusions})
        return
    print_text(text)
    size = count(len(text.encode()), "byte")
    print_note(
        f"\nPrograms may call {len(view.eligible)} of {count(len(view), 'Action')} ({size})."
    )
    for name, exclusions in groupby(view.exclusions, lambda exclusion: exclusion.action):
        print_note(f"\n{name} is excluded:")
        for exclusion in exclusions:
            print_note(f"  {exclusion.code}: {exclusion.reason}.\n    Fix: {exclusion.fix}")
