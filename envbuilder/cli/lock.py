"""`envbuild lock`"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from envbuilder.cli import options, text
from envbuilder.cli.help import Sectioned
from envbuilder.cli.output import Output, wrap


@click.command("lock", cls=Sectioned)
@click.option("-o", "--output", "folder", type=options.PATH, help="Default: lockfiles/.")
@click.option("--all", "every", is_flag=True, help="Lock every target in the settings.")
@click.option("--check", is_flag=True, help="Write nothing; exit 1 if a lock is stale.")
@click.option("-U", "--upgrade", is_flag=True, help="Let every pin move.")
@click.option("-P", "--upgrade-package", multiple=True, metavar="NAME", help="Let this pin move.")
@options.project
@options.general
@click.pass_obj
def command(output: Output, /, folder: Path | None, every: bool, check: bool, **given: Any) -> int:
    """Write lock folders, for this machine or for others.

    Existing pins are kept where they still fit. Targets that come to the same build share a lock.
    """
    from envbuilder.commands.lock_check import check_locks

    request = options.request(output, given)
    if check and (given["upgrade"] or given["upgrade_package"]):
        raise click.UsageError("--check changes nothing, so it cannot upgrade.")
    if check:
        document = check_locks(request, output, folder, every=every)
        output.result(document, lambda: _check_lines(document))
        return 1 if document["stale"] else 0
    from envbuilder.commands.lock import lock  # Checking needs no resolver.

    upgrade = None if given["upgrade"] else frozenset(given["upgrade_package"])
    document = lock(request, output, folder, every=every, upgrade=upgrade)
    output.result(document, lambda: _lock_lines(document))
    return 0


def _check_lines(document: dict[str, Any]) -> Iterator[str]:
    yield from _unused_lines(document)
    yield from map(wrap, document["stale"])
    yield from map(wrap, document["hints"] or ["The locks match their inputs."])


def _lock_lines(document: dict[str, Any]) -> Iterator[str]:
    changes: dict[str, dict[str, Any]] = {}
    warnings: list[str] = []
    for lock in document["locks"]:
        yield f"{click.style(_shown(lock['folder']), bold=True)} ({lock['status']})"
        yield wrap(", ".join(lock["targets"]), "  for ")
        if day := lock["plan"]["as_of"]:
            yield f"  as of {day}"
        for move in lock["changes"]:
            name, old, new = move.values()
            if old and new:
                yield f"  ~ {name} {old} -> {new}"
            else:
                yield f"  + {name} {new}" if new else f"  - {name} {old}"
        changes |= {str(change): change for change in lock["plan"]["changes"]}
        warnings += lock["plan"]["warnings"]
    for folder in document["removed"]:
        yield f"{click.style(_shown(folder), bold=True)} (removed)"
    yield from text.change_lines(list(changes.values()))
    yield from map(text.warning, dict.fromkeys(warnings))
    yield from _unused_lines(document)


def _unused_lines(document: dict[str, Any]) -> Iterator[str]:
    for folder in document["unused"]:
        yield text.warning(f"Delete {_shown(folder)}: the settings have none of its targets.")


def _shown(folder: str) -> str:
    path = Path(folder)
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
