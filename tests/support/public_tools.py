"""Actions made from the public data sets. Tests and benchmarks share these."""

import json

from actlet import Action

from . import READ

AGENTLY_SDK_BYTES = 90_458
"""What Agently's SDK takes for the read-only GitHub tools."""
BFCL_SETS = ("multiple", "parallel_multiple")

_BFCL_TYPES = {"dict": "object", "float": "number", "tuple": "array"}


async def echo(**arguments):
    return arguments


def schema_action(name, parameters, description="", returns=None, **options):
    returns = {"type": "object"} if returns is None else returns
    return Action(
        name,
        echo,
        description=description,
        parameters=parameters,
        returns=returns,
        **READ | options,
    )


def github_actions(folder):
    tools = json.loads((folder / "github-mcp-tools.json").read_bytes())
    return [
        schema_action(
            tool["name"],
            tool["inputSchema"],
            tool["description"],
            side_effect_level="read" if tool["annotations"].get("readOnlyHint") else "write",
        )
        for tool in tools
    ]


def bfcl_cases(folder, name):
    """Each question's text, its tools, and its answer: [(tool, accepted values by argument)]."""
    answers = {a["id"]: a["ground_truth"] for a in _lines(folder / f"bfcl/answers/{name}.jsonl")}
    return [
        (
            " ".join(message["content"] for message in case["question"][0]),
            case["function"],
            [item for call in answers[case["id"]] for item in call.items()],
        )
        for case in _lines(folder / f"bfcl/{name}.jsonl")
    ]


def bfcl_action(tool):
    return schema_action(tool["name"], _json_schema(tool["parameters"]), tool["description"])


def bfcl_catalog(folder):
    """Each name's first definition."""
    first = {}
    for name in BFCL_SETS:
        for _, tools, _ in bfcl_cases(folder, name):
            for tool in tools:
                first.setdefault(tool["name"], tool)
    return [bfcl_action(tool) for tool in first.values()]


async def retrieval_rate(view, cases):
    """The share of questions for which every needed tool is among the first 10."""
    hits = 0
    for question, _, answer in cases:
        found = {action.name for action in await view.search(question, 10)}
        hits += found >= {tool for tool, _ in answer}
    return hits / len(cases)


def _lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def _json_schema(schema):
    schema = dict(schema)
    if (kind := schema.pop("type", "any")) != "any":
        schema["type"] = _BFCL_TYPES.get(kind, kind)
    if "properties" in schema:
        schema["properties"] = {k: _json_schema(v) for k, v in schema["properties"].items()}
    if "items" in schema:
        schema["items"] = _json_schema(schema["items"])
    return schema
