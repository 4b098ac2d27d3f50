"""Results on standard output, and progress and errors on standard error."""

import codecs
import io
import json
import re
import shutil
import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import click

from envbuilder.cli.log import RunLog
from envbuilder.util.progress import Progress
from envbuilder.util.redaction import redact

_WIDEST = 100
_COMMAND = re.compile(r"`[^`]+`")


def prepare_streams() -> None:
    """Set the streams so that, in any locale, nothing fails to print and a path can be pasted."""
    codecs.register_error("envbuild", _as_it_came)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # click would rewrap an ASCII stream, and print question marks.
            is_ascii = codecs.lookup(stream.encoding).name == "ascii"
            stream.reconfigure(encoding="utf-8" if is_ascii else None, errors="envbuild")


def _as_it_came(error: UnicodeError) -> tuple[str | bytes, int]:
    assert isinstance(error, UnicodeEncodeError)
    try:
        return codecs.lookup_error("surrogateescape")(error)
    except UnicodeEncodeError:
        return codecs.backslashreplace_errors(error)


def wrap(text: str, indent: str = "", hanging: int | None = None) -> str:
    """Fill each line to the terminal. Words stay whole, as does a `command` that fits a line."""
    width = min(shutil.get_terminal_size().columns, _WIDEST) - 1
    margin = " " * (len(click.unstyle(indent)) if hanging is None else hanging)
    lines, room = [], width - len(margin) - 4
    for number, line in enumerate(text.splitlines()):
        first = margin if number else " " * len(click.unstyle(indent))
        filled = textwrap.fill(
            _COMMAND.sub(lambda m: m[0].replace(" ", "\0") if len(m[0]) < room else m[0], line),
            width,
            initial_indent=first,
            subsequent_indent=margin + ("  " if line.startswith("- ") else ""),
            break_long_words=False,
            break_on_hyphens=False,
        ).replace("\0", " ")
        lines.append(filled if number else indent + filled[len(first) :])
    return "\n".join(lines)


@dataclass
class Output(Progress):
    json: bool = False
    verbose: bool = False
    quiet: bool = False
    yes: bool = False
    offline: bool | None = None
    _show_detail: Callable[[str], None] | None = None

    def __post_init__(self) -> None:
        self.log = RunLog(self.show_command)

    def result(self, document: dict[str, Any], lines: Callable[[], Iterator[str]]) -> None:
        click.echo(json.dumps(document, indent=2) if self.json else redact("\n".join(lines())))

    def error(self, kind: str, message: str, hint: str, command: str | None = None) -> None:
        if self.json:
            hint += f"\nThe nearest that works: {command}" if command else ""
            log = str(self.log.path) if self.log.path else None
            error = {"kind": kind, "message": message, "hint": hint, "command": command, "log": log}
            click.echo(json.dumps({"schema": 1, "error": error}, indent=2))
            return
        click.echo(wrap(message, click.style("error: ", "red", bold=True), 2), err=True)
        click.echo(wrap(hint, click.style("hint: ", "cyan"), 2), err=True)
        self.name_log()
        if command:
            click.echo(f"This builds the nearest environment that works:\n  {command}", err=True)

    def note(self, text: str) -> None:
        if not self.quiet:
            click.echo(wrap(redact(text), hanging=2), file=sys.stderr)

    def confirm(self, notice: str) -> bool:
        """Say it even with --quiet. Ask only where someone can see the question and answer it."""
        click.echo(wrap(redact(notice), hanging=2), file=sys.stderr)
        if self.yes or not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
            return True
        return click.confirm("Go ahead?", err=True)

    def detail(self, line: str) -> None:
        if self.verbose:
            click.echo(f"    {line}", file=sys.stderr)
        elif self._show_detail:
            self._show_detail(line)

    def show_command(self, line: str) -> None:
        if self.verbose:
            click.echo(f"  {line}", err=True)

    def name_log(self) -> None:
        if self.log.path:
            click.echo(f"log: {self.log.path}", err=True)

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        if self.quiet or self.verbose or self._show_detail or not sys.stderr.isatty():
            self.note(f"{title} ...")
            yield
            return
        started = time.monotonic()
        with self._spinner(title):
            yield
        self.note(f"{title}: {time.monotonic() - started:.1f} s")

    @contextmanager
    def _spinner(self, title: str) -> Iterator[None]:
        from rich import progress
        from rich.console import Console
        from rich.table import Column

        latest = Column(no_wrap=True, ratio=1)
        columns = (
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[line]}", "dim", markup=False, table_column=latest),
        )
        console = Console(stderr=True)
        with progress.Progress(*columns, console=console, transient=True, expand=True) as display:
            task = display.add_task(title, total=None, line="")
            self._show_detail = lambda line: display.update(task, line=line.strip())
            try:
                yield
            finally:
                self._show_detail = None
