"""Checking that parsed JSON, TOML or YAML has the shape that its reader relies on.

A shape looks like the value that it stands for:

    str, int, bool, dict, None   a value of exactly that type
    a compiled pattern           text that matches it whole
    [shape]                      a list of any length
    (first, second)              a list of exactly these
    {"key": shape, "key?": ...}  a table with at least these keys, of which `key?` may be absent
    Table(key, value)            a table with any keys
    Either(one, other)           any one of these
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from envbuilder.util.schema import DOTTED as DOTTED
from envbuilder.util.schema import SYSTEM_TEXT as SYSTEM_TEXT
from envbuilder.util.schema import VARIABLE_NAME as VARIABLE_NAME


class Table(NamedTuple):
    key: object
    value: object


class Either:
    def __init__(self, *shapes: object) -> None:
        self.shapes = shapes


def fits(value: object, shape: object) -> bool:
    return not any(_faults(value, shape, ""))


def shaped(value: object, shape: object) -> Any:
    """The value, or a `ValueError` that names the first place where it departs from the shape."""
    if fault := next(_faults(value, shape, ""), None):
        raise ValueError(fault)
    return value


def shaped_json(text: str | bytes, shape: object) -> Any:
    try:
        return shaped(json.loads(text), shape)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _faults(value: object, shape: object, place: str) -> Iterator[str]:
    if isinstance(shape, dict | Table) and isinstance(value, dict):
        yield from _table_faults(value, shape, f"{place}." if place else "")
    elif isinstance(value, list) and (shapes := _item_shapes(value, shape)) is not None:
        for index, (item, inner) in enumerate(zip(value, shapes, strict=True)):
            yield from _faults(item, inner, f"{place}[{index}]")
    elif not _matches(value, shape):
        yield f"{f'`{place}`' if place else 'it'} cannot be {value!a:.80}"


def _table_faults(
    table: dict[object, object], shape: dict[str, object] | Table, place: str
) -> Iterator[str]:
    if isinstance(shape, Table):
        for key, value in table.items():
            if not fits(key, shape.key):
                yield f"{key!a:.80} cannot be a key of `{place[:-1]}`"
            yield from _faults(value, shape.value, f"{place}{key}")
        return
    for entry, inner in shape.items():
        name = entry.removesuffix("?")
        if name in table:
            yield from _faults(table[name], inner, place + name)
        elif name == entry:
            yield f"`{place}{name}` is missing"


def _item_shapes(items: list[object], shape: object) -> list[object] | None:
    if isinstance(shape, list):
        return shape * len(items)
    return list(shape) if type(shape) is tuple and len(shape) == len(items) else None


def _matches(value: object, shape: object) -> bool:
    if isinstance(shape, Either):
        return any(fits(value, choice) for choice in shape.shapes)
    if isinstance(shape, re.Pattern):
        return isinstance(value, str) and shape.fullmatch(value) is not None
    return value is None if shape is None else type(value) is shape
