"""Seeded damage to a good sample, and the property that every parser is tested for.

    survives(use, Text(sample))

`use` must accept the sample. For every damaged copy it must return, or raise an `EnvbuildError`
that has a cause and a next step.
`FUZZ_SCALE=50` runs fifty times the rounds, and `FUZZ_SEED=1` runs other ones.
"""

import copy
import errno
import json
import os
import random
import re
import traceback
from datetime import date
from itertools import takewhile

import pytest

from envbuilder.util.errors import EnvbuildError

SCALE = float(os.environ.get("FUZZ_SCALE", "1"))
SEED = int(os.environ.get("FUZZ_SEED", "0"))
_BAD_NAME = (errno.ENAMETOOLONG, *([errno.EINVAL] if os.name == "nt" else []))
PIECES = (
    *"\n\t \\\"'#;:,.=<>!~^*|&@/-+[]{}()$%_0\0\x0c\x85\u00e9\u00b2\u0130\u0663\u2028",
    *("", "", "--", "-r ", "-e ", "===", "://", "file:", "%00", "${HOME}", "\\n", "\\u0000", "../"),
    *("torch", "1!", ".*", "-1", "0x", "99", "9" * 5000, "x" * 300, "[]", "{}", "true", "null"),
)
VALUES = (
    *(None, True, False, 0, -1, 2**70, 8.6, float("inf"), "", "x", "1", "1.2.3.4.5", "a=b", "\0"),
    *("\ud800", "http://[", "x" * 300, [], [[]], [None], [1], ["x"], {}, {"a": [1]}, {"": ""}),
)


def survives(use, source, rounds=100, refusal=EnvbuildError):
    """Fail with one input for each place that crashed."""
    use(source.sample)
    chance, crashes = random.Random(SEED), {}
    for _ in range(int(rounds * SCALE)):
        damaged = source.damaged(chance)
        try:
            use(damaged)
        except refusal as error:
            if isinstance(error, EnvbuildError) and not (error.message and error.hint):
                crashes[f"{error!r} is unhelpful.\n"] = _difference(source.sample, damaged)
        except Exception as error:
            if (
                refusal
                and isinstance(error, OSError)
                and error.errno in _BAD_NAME
                and error.filename
            ):
                continue  # The command line reports it with the path, as it does every OSError.
            frames = traceback.extract_tb(error.__traceback__)
            ours = [frame for frame in frames if "envbuilder" in frame.filename] or frames
            report = "".join(traceback.format_list(ours[-2:]))
            crashes.setdefault(report, f"{error!r:.300}\n{_difference(source.sample, damaged)}")
    if crashes:
        pytest.fail("\n\n".join(map("".join, crashes.items())), pytrace=False)


def _difference(sample, damaged):
    before, after = ascii(sample), ascii(damaged)
    alike = takewhile(lambda pair: pair[0] == pair[1], zip(before, after, strict=False))
    start = max(0, len(list(alike)) - 60)
    return f"The input has: {after[start : start + 200]}"


class Text:
    """Words are replaced, dropped and repeated, and sometimes the end is cut off."""

    def __init__(self, sample, without=""):
        """`without` has the characters that cannot arrive, such as a null in an argument."""
        self.sample = sample
        self._pieces = [piece for piece in PIECES if not set(piece) & set(without)]

    def damaged(self, chance):
        tokens = re.findall(r"\w+|\W", self.sample) or [""]
        for _ in range(chance.choice([1, 1, 2, 3])):
            place = chance.randrange(len(tokens))
            piece = chance.choice(self._pieces if chance.random() < 0.8 else tokens)
            tokens[place : place + chance.randint(0, 2)] = [piece]
        text = "".join(tokens)
        return text[: chance.randint(0, len(text))] if chance.random() < 0.05 else text


class Bytes:
    """Fields of the usual widths are overwritten, and sometimes the end is cut off."""

    def __init__(self, sample):
        self.sample = sample

    def damaged(self, chance):
        data = bytearray(self.sample)
        for _ in range(chance.randint(1, 4)):
            size = chance.choice([1, 1, 2, 4, 8])
            start = chance.randrange(len(data) - size)
            filler = chance.choice([bytes(size), b"\xff" * size, chance.randbytes(size)])
            data[start : start + size] = filler
        return bytes(data[: chance.randrange(len(data))] if chance.random() < 0.05 else data)


class Json:
    """Mostly still well-formed, with one value or key changed. YAML reads it too."""

    def __init__(self, document):
        self._document = document
        self.sample = self._written(document)

    def damaged(self, chance):
        if chance.random() < 0.1:
            return Text(self.sample).damaged(chance)
        holder = [copy.deepcopy(self._document)]
        parent, key = chance.choice(list(_places(holder)))
        old, roll = parent[key], chance.random()
        if roll < 0.15 and parent is not holder:
            del parent[key]
            if roll < 0.07 and isinstance(parent, dict):
                parent[Text(key).damaged(chance)] = old
        elif roll < 0.55 and isinstance(old, str):
            parent[key] = Text(old).damaged(chance)
        else:
            parent[key] = chance.choice(VALUES)
        return self._written(holder[0])

    def _written(self, document):
        return json.dumps(document, indent=2)


class Toml(Json):
    def _written(self, document):
        return "\n".join(_pairs(document)) if isinstance(document, dict) else _toml(document)


def _places(parent):
    for key in parent if isinstance(parent, dict) else range(len(parent)):
        yield parent, key
        if isinstance(parent[key], dict | list):
            yield from _places(parent[key])


def _pairs(table):
    return [f"{_toml(key)} = {_toml(value)}" for key, value in table.items() if value is not None]


def _toml(value):
    if isinstance(value, dict):
        return f"{{{', '.join(_pairs(value))}}}"
    if isinstance(value, list):
        return f"[{', '.join(_toml(item) for item in value if item is not None)}]"
    return str(value) if isinstance(value, date | float) else json.dumps(value)
