"""Tracebacks, as Python, IPython, Rich and pytest print them."""

import re
from collections.abc import Iterator, Sequence

from envbuilder.doctor.evidence.model import Failure, Frame

_FRAME = re.compile(
    r"""File\ "(?P<quoted>[^"]{1,300})",\ line\ \d+(?:,?\ in\ (?P<called>\S+))?
    | File\ (?P<new>[^"]{1,300}?\.py):\d+(?:,\ in\ (?P<method>[^\s(]+)|$)
    | ^(?P<bare>\S{1,300}\.pyc?)(?::\d+:?)?\ in\ (?P<name>[^\s(]+)""",
    re.VERBOSE,
)
_RAISED = re.compile(r"(?:\w+\.){0,6}(\w{0,60}(?:Error|Exception))(?::|$)")
_INSTALLED = re.compile(r".*(?:-packages|\.egg)/(.+)")
_IN_SOURCE_TREE = re.compile(r".*?/(torch(?:vision|audio)?/.+)")
_POINTED_AT = re.compile(r"(?:-+>|\u2771|\u2192) ?(\d{1,6})\b")
_PRINTING = re.compile(r"""(?:print|log(?:ger|ging)?\.\w+)\(f?["']""")


def without_idle_source(lines: Sequence[str]) -> list[str]:
    """Drop the code that notebooks show around a frame: it quotes errors that were not raised."""
    idle = {index for index, line in enumerate(lines) if _PRINTING.match(line)}
    for index, line in enumerate(lines):
        if pointer := _POINTED_AT.match(line):
            idle.update(_neighbours(lines, index, int(pointer[1]), -1))
            idle.update(_neighbours(lines, index, int(pointer[1]), 1))
    return [line for index, line in enumerate(lines) if index not in idle]


def _neighbours(lines: Sequence[str], index: int, number: int, step: int) -> Iterator[int]:
    index, number = index + step, number + step
    while 0 <= index < len(lines) and lines[index].partition(" ")[0] == str(number):
        yield index
        index, number = index + step, number + step


def failures(lines: Sequence[str]) -> Iterator[Failure]:
    frames: list[Frame] = []
    for line in lines:
        frames += map(_frame, _FRAME.finditer(line))
        if frames and (raised := _RAISED.match(line)):
            yield Failure(raised[1], line, tuple(frames))
            frames = []


def _frame(match: re.Match[str]) -> Frame:
    path = re.sub(r"\\+", "/", match["quoted"] or match["new"] or match["bare"])
    within = _INSTALLED.match(path) or _IN_SOURCE_TREE.match(path)
    function = match["called"] or match["method"] or match["name"]
    # IPython 8 names no function for a module's own code.
    return Frame(within[1] if within else "", function or ("<module>" if match["new"] else ""))
