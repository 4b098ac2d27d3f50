import re

import pytest

from envbuilder.util.shapes import SYSTEM_TEXT, Either, Table, fits, shaped, shaped_json

SHAPE = {"n": int, "pair?": (str, bool), "rows?": [{"id": Either(None, re.compile(r"\d+"))}]}


@pytest.mark.parametrize(
    "value", [{"n": 1, "unknown": 2}, {"n": 1, "pair": ["a", True], "rows": [{"id": None}]}]
)
def test_a_value_that_fits_comes_back(value):
    assert shaped(value, SHAPE) is value


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("[]", "it cannot be []"),
        ("{}", "`n` is missing"),
        ('{"n": true}', "`n` cannot be True"),
        ('{"n": 1, "pair": ["a"]}', "`pair` cannot be ['a']"),
        ('{"n": 1, "rows": [{"id": "1"}, {"id": "1x"}]}', "`rows[1].id` cannot be '1x'"),
    ],
)
def test_the_first_fault_is_named_by_its_place(text, fault):
    with pytest.raises(ValueError, match=re.escape(fault)):
        shaped_json(text, SHAPE)


def test_endless_nesting_is_a_fault_like_any_other():
    with pytest.raises(ValueError, match=r"nested too deeply|Expecting value"):
        shaped_json("[" * 200_000, SHAPE)


def test_a_tables_keys_and_values_are_checked():
    variables = Table(re.compile("[A-Z]+"), SYSTEM_TEXT)

    assert fits({"A": "caf\udce9"}, variables)
    assert not any(fits(table, variables) for table in ({"=": ""}, {"A": "\0"}, {"A": "\ud800"}))
