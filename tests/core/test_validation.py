"""Values that would hold the event loop for minutes in the validator as it comes."""

import json

import pytest

from actlet import ConfigurationError, InvalidValue
from actlet.actions.validation import Validator

BACKTRACKS = r"^(?:(a+)+\1b|a*c)$"


def problem(schema, value, incoming=True):
    with pytest.raises(InvalidValue) as caught:
        Validator(schema, incoming).check(value)
    return str(caught.value)


@pytest.mark.parametrize("union", ["anyOf", "oneOf"])
def test_a_bad_leaf_in_a_recursive_union_is_explained(union):
    def node(name):
        return {"type": "object", "properties": {"of": {"$ref": "#"}, "op": {"const": name}}}

    value = "leaf"
    for _ in range(40):
        value = {"of": value, "op": "not"}
    schema = {union: [node("and"), node("or"), node("not"), {"type": "integer"}]}
    assert problem(schema, value).startswith("$.of.of.of: ")


def test_an_explanation_of_a_result_does_not_quote_it():
    schema = {"anyOf": [{"type": "array", "items": {"type": "integer"}}, {"type": "null"}]}
    assert problem(schema, ["s3cret"], False) == '$[0]: the value is not of type "integer"'


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"items": {"pattern": BACKTRACKS}}, ["a" * 12 + "c"] * 60_000),
        ({"pattern": r"(?=.*\d)x"}, "a" * 1_000_000),
        ({"not": {"pattern": BACKTRACKS}}, "a" * 40 + "c"),
    ],
    ids=["many", "long", "negated"],
)
def test_patterns_have_one_budget_for_a_value(schema, value):
    assert "takes too long" in problem(schema, value)


def test_patterns_that_look_ahead_work_on_ordinary_values():
    schema = {"items": {"pattern": r"^(?!-)[a-z-]+$"}}
    Validator(schema, True).check(["a-b"] * 1000 + [1, "a" * 10_000])
    assert problem(schema, ["a", "-a"]).startswith('$[1]: "-a" does not match')


def test_large_integers_are_unique_or_not_in_linear_time():
    numbers = [2**80 + n for n in range(40_000)]
    Validator({"uniqueItems": True}, True).check(numbers)
    assert "not unique" in problem({"uniqueItems": True}, [*numbers, float(2**80)])


def test_verdicts_and_explanations_agree_with_the_json_schema_suite(outside_data):
    checked = 0
    for path in sorted((outside_data / "json-schema-suite").rglob("*.json")):
        for group in json.loads(path.read_text()):
            if not isinstance(group["schema"], dict) or "localhost:1234" in str(group["schema"]):
                continue
            try:
                validator = Validator(group["schema"], False)
            except ConfigurationError:
                continue
            for case in group["tests"]:
                found = [*map(validator.explain, validator.errors(case["data"]))]
                where = (path.name, group["description"], case)
                assert validator.is_valid(case["data"]) == case["valid"], where
                # A union inside the metaschema is judged, but not explained.
                assert bool(found) != case["valid"] or "metaschema" in group["description"], where
                checked += 1
    assert checked > 1000
