"""Models behind OpenAI's Chat Completions API, or any server that speaks it."""

from collections.abc import Callable, Mapping

from actlet import Model, hookimpl

from .model import OpenAIModel

__all__ = ["OpenAIModel"]


@hookimpl
def actlet_models() -> Mapping[str, Callable[[str], Model]]:
    return {"openai": OpenAIModel}
