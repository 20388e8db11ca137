"""Make an async function of a program, by changing its syntax tree and never its text."""

import ast
from typing import Any

from .outline import PROVIDED
from .source import Source, is_top_level

FUNCTION = "__program__"
NOTHING = "__nothing__"
"""The caller defines this name. The function returns it if the program gave no value."""
UNLESS_NONE = "__unless_none__"
"""The caller defines this function, which turns None into NOTHING."""

_HERE: dict[str, Any] = {"lineno": 1, "col_offset": 0, "end_lineno": 1, "end_col_offset": 0}


def wrap(source: Source) -> ast.Module:
    """A module that defines FUNCTION. Raises SyntaxError. `source` is used up."""
    nodes, body = source.nodes, source.tree.body
    for node in nodes[ast.Yield] + nodes[ast.YieldFrom]:
        if is_top_level(node):
            raise SyntaxError("'yield' outside function; use return", ("", node.lineno, 1, ""))
    _await_event_loop_calls(source)
    _return_last_expression(body)
    # Python allows these only at module level.
    hoisted = [
        node
        for node in nodes[ast.ImportFrom]
        if is_top_level(node) and (node.module == "__future__" or node.names[0].name == "*")
    ]
    for node in hoisted:
        _replace(node, ast.Pass(**_HERE))
    shared = _share_globals(source)
    # A provided name that the program also binds, as in `inputs = inputs["x"]`, starts as provided.
    rebound = sorted(PROVIDED.intersection(source.bound) - shared)
    arguments = ast.arguments(
        [], [ast.arg(n, **_HERE) for n in rebound], None, [], [], None, [*map(_name, rebound)]
    )
    prologue: list[ast.stmt] = [ast.Global(sorted(shared), **_HERE)] if shared else []
    body = [*prologue, *body, ast.Return(_name(NOTHING), **_HERE)]
    function = ast.AsyncFunctionDef(FUNCTION, arguments, body, [], **_HERE)
    function.type_params = []  # type: ignore[attr-defined,unused-ignore]
    return ast.Module([*hoisted, function], [])


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load(), **_HERE)


def _replace(old: Any, new: Any) -> None:
    new.parent = parent = old.parent
    ast.copy_location(new, old)
    for field, value in ast.iter_fields(parent):
        if value is old:
            setattr(parent, field, new)
        elif type(value) is list and old in value:
            value[value.index(old)] = new


def _await_event_loop_calls(source: Source) -> None:
    """The loop is already running, so `asyncio.run(x)` at the top level means `await x`."""
    runners = {"asyncio.run"}
    for alias in source.nodes[ast.alias]:
        if alias.name == "asyncio" and alias.asname:
            runners.add(f"{alias.asname}.run")
        elif alias.name == "run" and getattr(alias.parent, "module", "") == "asyncio":
            runners.add(alias.asname or "run")
    for call in source.nodes[ast.Call]:
        func = call.func
        if type(func) is ast.Attribute:
            if func.attr not in ("run", "run_until_complete"):
                continue
            runs = func.attr != "run" or f"{getattr(func.value, 'id', '')}.run" in runners
        else:
            runs = getattr(func, "id", "") in runners
        if runs and len(call.args) == 1 and is_top_level(call):
            _replace(call, ast.Await(call.args[0]))


def _return_last_expression(body: list[Any]) -> None:
    last: Any = body[-1] if body else None
    kind = type(last)
    if kind is ast.Expr:
        value = last.value
        inner = value.value if type(value) is ast.Await else value
        # `rows.sort()` and `await main()` give None without meaning it as the answer.
        if type(inner) is ast.Call and not _calls_action(inner):
            value = ast.copy_location(ast.Call(_name(UNLESS_NONE), [value], []), value)
        body[-1] = ast.copy_location(ast.Return(value), last)
    elif kind is ast.If:
        _return_last_expression(last.body)
        _return_last_expression(last.orelse)
    elif kind in (ast.With, ast.AsyncWith):
        if not any("TaskGroup" in ast.dump(item) for item in last.items):
            _return_last_expression(last.body)
    elif kind is ast.Try:
        for block in (last.orelse or last.body, *(handler.body for handler in last.handlers)):
            _return_last_expression(block)


def _calls_action(call: Any) -> bool:
    node = call.func
    while type(node) in (ast.Attribute, ast.Subscript):
        node = node.value
    return getattr(node, "id", "") == "actions"


def _share_globals(source: Source) -> set[str]:
    """Names that a nested function declares `global` must be global at the top level too."""
    shared = {name for node in source.nodes[ast.Global] for name in node.names}
    if shared:
        shared -= {name for node in source.nodes[ast.Nonlocal] for name in node.names}
        for node in source.nodes[ast.AnnAssign]:
            if getattr(node.target, "id", "") in shared and is_top_level(node):
                node.simple = 0  # an annotated name cannot be global, unless it is in brackets
    return shared
