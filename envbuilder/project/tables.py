"""The tables under `data/`, each read when it is first needed."""

import re
from collections.abc import Iterable
from fnmatch import translate
from functools import cache
from pathlib import Path
from typing import Any

from envbuilder.util.files import parse_toml, read_shipped

DATA = Path(__file__).parent / "data"


@cache
def table(name: str) -> dict[str, Any]:
    return parse_toml(read_shipped(DATA / f"{name}.toml"), name)


class Names:
    """A set of names, in which `*` and `?` are wildcards."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = set(names)
        patterns = [translate(name) for name in self._exact if "*" in name or "?" in name]
        self._pattern = re.compile("|".join(patterns) or "(?!)")

    def __contains__(self, name: str) -> bool:
        return name in self._exact or self._pattern.match(name) is not None


@cache
def names(file: str, key: str) -> Names:
    return Names(table(file)[key])


def reason_to_drop(file: str, name: str) -> str | None:
    """Return the reason of the first `[[drop]]` entry that has the name."""
    return next((reason for members, reason in _drops(file) if name in members), None)


@cache
def _drops(file: str) -> list[tuple[Names, str]]:
    return [(Names(entry["names"]), entry["reason"]) for entry in table(file)["drop"]]
