import pytest

from envbuilder.util.schema import Dotted, SystemText, VariableName, parse_json


def test_a_fault_is_named_with_its_place():
    with pytest.raises(ValueError, match=r"Expected `int`, got `str` - at `\$\[...\]\[1\]`"):
        parse_json('{"sizes": [1, "2"]}', dict[str, list[int]])


def test_deep_nesting_is_a_fault_like_any_other():
    with pytest.raises(ValueError, match="nested too deeply"):
        parse_json("[" * 200_000, list[int])


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (SystemText, r'"caf\udce9"', r'"a\u0000"'),
        (SystemText, '""', r'"\ud800"'),
        (VariableName, '"_A1"', r'"A\n"'),
        (Dotted, '"580.95.05"', '"580.x"'),
    ],
)
def test_kinds_of_text(kind, good, bad):
    assert isinstance(parse_json(good, kind), str)
    with pytest.raises(ValueError, match="matching regex"):
        parse_json(bad, kind)
