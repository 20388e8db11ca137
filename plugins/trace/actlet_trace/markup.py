"""Build a page as a tree, so that text can never be read as markup."""

from collections.abc import Iterable
from typing import TypeAlias
from xml.etree.ElementTree import Element

from actlet_cli.terminal import safe

Child: TypeAlias = "Element | str | Iterable[Child] | None"


def h(selector: str, /, *children: Child, **attributes: object) -> Element:
    """`selector` is a tag and its classes, such as `div.row.ok`."""
    tag, *classes = selector.split(".")
    element = Element(tag, {name: str(value) for name, value in attributes.items()})
    if classes:
        element.set("class", " ".join(classes))
    _append(element, children)
    return element


def _append(element: Element, child: Child) -> None:
    if isinstance(child, Element):
        element.append(child)
    elif isinstance(child, str) and len(element):
        element[-1].tail = (element[-1].tail or "") + safe(child)
    elif isinstance(child, str):
        element.text = (element.text or "") + safe(child)
    elif child is not None:
        for item in child:
            _append(element, item)
