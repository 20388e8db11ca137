"""Read contracts back from the text of renderer v3, as any reader of it could."""

import ast
import json

from actlet_renderers.v3 import SHARED_HEADING


def action_name(function, lines):
    if not function.decorator_list:
        return function.name
    [called] = function.decorator_list
    if isinstance(called, ast.Subscript):
        return json.loads(lines[called.lineno - 1].removeprefix("@actions"))[0]
    return ast.unparse(called).removeprefix("actions.")


def functions(text):
    """Each Action's definition, by name. Fails unless `text` is valid Python."""
    compile(text, "<sdk>", "exec")
    found = [node for node in ast.parse(text).body if isinstance(node, ast.AsyncFunctionDef)]
    lines = text.split("\n")
    return {action_name(node, lines): node for node in found}


def contracts(text):
    """Each Action's contract, by name, with the shared definitions put back."""
    lines = text.split("\n")
    tail = lines[lines.index(SHARED_HEADING) + 1 :] if SHARED_HEADING in lines else []
    shared = json.loads("{" + ",".join(line.removeprefix("# ") for line in tail) + "}")
    found = {}
    for name, node in functions(text).items():
        [body] = node.body
        found[name] = contract = json.loads(lines[body.lineno - 1])
        for schema in filter(None, (contract["parameters"], contract.get("returns"))):
            while missing := [
                key
                for key in shared.keys() - schema.get("$defs", {}).keys()
                if f'"#/$defs/{key}"' in json.dumps(schema)
            ]:
                schema.setdefault("$defs", {}).update({key: shared[key] for key in missing})
    return found
