"""Renderers."""

from collections.abc import Mapping, Sequence

from actlet import Action, Renderer, canonical, hookimpl


class V3:
    version = "v3"

    def render(self, actions: Sequence[Action]) -> str:
        contracts = {a.name: [a.description, a.parameters, a.returns] for a in actions}
        return canonical(contracts).decode()


@hookimpl
def actlet_renderers() -> Mapping[str, Renderer]:
    return {"v3": V3()}
