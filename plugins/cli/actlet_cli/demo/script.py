"""The question, and the two replies that stand in for a model's."""

import json

from actlet import ModelError, ModelRequest
from actlet.testing import ScriptedModel, program

TASK = "Which five customers owe most on invoices due before October 2026?"

PROGRAM = """\
first = await actions.list_invoices(page=1)
later = range(2, first["pages"] + 1)
rest = [actions.list_invoices(page=n) for n in later]
owed = {}
for page in [first, *await asyncio.gather(*rest)]:
    for row in page["invoices"]:
        if row["due"] < "2026-10-01":
            id, paid = row["customer_id"], row["paid_cents"]
            owed[id] = owed.get(id, 0) + row["total_cents"] - paid

async def debtor(id):
    try:
        found, closed = await actions.get_customer(id=id), False
    except ActionError:
        found, closed = await actions.get_archived_customer(id=id), True
    return {"name": found["name"], "cents": owed[id], "closed": closed}

top = sorted(owed, key=lambda id: -owed[id])[:5]
return await asyncio.gather(*[debtor(id) for id in top])
"""


def scripted_model() -> ScriptedModel:
    return ScriptedModel([program(PROGRAM), _answer])


def _answer(request: ModelRequest) -> str:
    """Only the wording is fixed: every name and amount comes from what the model was shown."""
    shown = json.loads(request.messages[-1].content)
    if "value" not in shown:
        raise ModelError("The program gave no value, and a script cannot repair it.")
    return "\n".join(
        f"{place}. {debtor['name']:<18} ${debtor['cents'] / 100:,.2f}"
        + ("  (account closed)" if debtor["closed"] else "")
        for place, debtor in enumerate(shown["value"], 1)
    )
