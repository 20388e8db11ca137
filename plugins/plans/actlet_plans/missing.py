"""A required argument that the model leaves out even when told is one for the user to give."""

from collections.abc import Iterator

from msgspec.structs import replace

from actlet import Action, Round, Step, clip


def ask_for_missing(round: Round, steps: list[Step]) -> list[Step]:
    """`steps`, with a question for each argument that the plan just refused lacked as well."""
    last = round.history[-1] if round.history else None
    if last is None or last.steps or len(steps) + len(last.plan) > 2 * round.limits.max_subcalls:
        return steps
    told = {(action.name, name) for step in last.plan for action, name in _missing(round, step)}
    mended, questions = [], list[Step]()
    for step in steps:
        answers = {}
        for action, name in _missing(round, step) if told else ():
            if (action.name, name) in told:
                id = f"ask_{round.number}_{len(questions) + 1}"
                # Its other arguments tell the user which call this is, and it asks only if needed.
                text = _question(action, name)
                questions.append(replace(step, action="", id=id, kind="human", text=text))
                answers[name] = {"$from": id}
        mended.append(replace(step, arguments=step.arguments | answers))
    return mended + questions


def _missing(round: Round, step: Step) -> Iterator[tuple[Action, str]]:
    if step.kind == "tool_call" and step.arguments.keys().isdisjoint(("$from", "$literal")):
        if action := round.find(step.action):
            yield from ((action, n) for n in action.binder.required if n not in step.arguments)


def _question(action: Action, name: str) -> str:
    schema = action.parameters.get("properties", {}).get(name)
    described = schema.get("description", "") if isinstance(schema, dict) else ""
    return clip(f"What is {name!r} for {action.name}? {described}".strip(), 1000)
