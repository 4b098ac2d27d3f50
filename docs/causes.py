"""Writes causes.md from doctor's data: `python docs/causes.py`."""

import textwrap
from collections.abc import Iterator
from pathlib import Path

from envbuilder.doctor.causes import Cause, causes, message_groups
from envbuilder.doctor.rules.clues import LIKELY

_TOP = """\
<!-- Written by docs/causes.py from envbuilder/doctor/data. -->

# Causes, by error message

Search this page for a few words of your error. A message that has several causes stands under each
of them. [`envbuild doctor`](doctor.md) tells them apart, and gives the commands for your machine.
"""


def _section(cause: Cause) -> Iterator[str]:
    yield f"## {cause.code}"
    yield textwrap.fill(f"{cause.title}.", 100)
    pointing = [group for group in message_groups().values() if cause.code in group.causes]
    for lead, usual in (("The usual cause of:", True), ("One of several causes of:", False)):
        examples = [g.example for g in pointing if (g.causes[cause.code] >= LIKELY) == usual]
        if examples:
            yield lead
            yield "\n".join(f"- `{example}`" for example in examples)
    if not pointing:
        yield "It has no message of its own."
    if cause.check:
        yield f"**Check:** `{cause.check}`"
    yield textwrap.fill(f"**Cure:** {cause.advice}", 100, break_on_hyphens=False)


def page() -> str:
    blocks = (block for cause in causes().values() for block in _section(cause))
    return "\n\n".join([_TOP.strip(), *blocks]) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("causes.md").write_text(page(), encoding="utf-8")
