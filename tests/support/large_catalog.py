"""A made-up catalog of any size, in which every fifth Action writes."""

from itertools import count, islice

from .public_tools import schema_action

_THINGS = (
    "invoice ticket contact shipment meeting contract alert dataset coupon payroll "
    "device review article lease permit course recipe vendor survey backup"
).split()
_VERBS = ("get", "list", "count", "export", "delete")


def large_catalog(size):
    parts = ((n, thing, verb) for n in count() for thing in _THINGS for verb in _VERBS)
    return [
        schema_action(
            f"team{n}.{verb}_{thing}",
            {
                "type": "object",
                "properties": {
                    "id": {"type": "string", "description": f"The id of the {thing}."},
                    "from": {"type": "string", "format": "date", "description": "The first day."},
                },
                "required": ["id"],
            },
            f"{verb.capitalize()} {thing} records in the workspace of team{n}.",
            side_effect_level="write" if verb == "delete" else "read",
        )
        for n, thing, verb in islice(parts, size)
    ]
