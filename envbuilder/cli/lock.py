"""`envbuild lock`"""

from collections.abc import Iterator
from itertools import chain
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
    from envbuilder.commands import lock_check
    from envbuilder.commands.lock import relock
    from envbuilder.commands.lock_targets import unused_locks
    from envbuilder.commands.places import default_output
    from envbuilder.commands.session import prepare
    from envbuilder.lockfile.store import LockStore
    from envbuilder.plan.document import plan_to_json

    if check and (given["upgrade"] or given["upgrade_package"]):
        raise click.UsageError("--check changes nothing, so it cannot upgrade.")
    output.offline = output.offline or check or None
    request = options.request(output, given)
    session = prepare(request, output, Path.cwd(), machines=False)
    store = LockStore.of(session.inputs.project, folder)
    if check:
        faults = lock_check.check(session, store, every=every)
        stale, hints = [f.text for f in faults], list(dict.fromkeys(f.remedy for f in faults))
        unused = unused_locks(session, store)
        closing = hints or ["The locks match their inputs."]
        output.result(
            {"schema": 1, "stale": stale, "hints": hints, "unused": list(map(str, unused))},
            lambda: chain(_unused_lines(unused), map(wrap, [*stale, *closing])),
        )
        return 1 if stale else 0

    if folder is None:
        default_output(store.folder)
    upgrade = None if given["upgrade"] else frozenset(given["upgrade_package"])
    results, removed = relock(session, store, upgrade, every=every)
    unused = unused_locks(session, store)
    locks = [
        {
            "folder": str(written.folder),
            "status": written.status,
            "targets": list(written.targets),
            "plan": plan_to_json(written.plan),
            "changes": [{"name": n, "from": old, "to": new} for n, old, new in written.changes],
        }
        for written in results
    ]
    left = {"removed": list(map(str, removed)), "unused": list(map(str, unused))}
    output.result(
        {"schema": 1, "locks": locks, **left},
        lambda: chain(_lines(locks, removed), _unused_lines(unused)),
    )
    return 0


def _shown(folder: Path) -> str:
    return str(folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder)


def _unused_lines(folders: list[Path]) -> Iterator[str]:
    for folder in folders:
        yield text.warning(f"Delete {_shown(folder)}: the settings have none of its targets.")


def _lines(locks: list[dict[str, Any]], removed: list[Path]) -> Iterator[str]:
    for lock in locks:
        yield f"{click.style(_shown(Path(lock['folder'])), bold=True)} ({lock['status']})"
        yield wrap(", ".join(lock["targets"]), "  for ")
        if day := lock["plan"]["as_of"]:
            yield f"  as of {day}"
        for change in lock["changes"]:
            name, old, new = change.values()
            yield (
                f"  ~ {name} {old} -> {new}"
                if old and new
                else f"  {'+' if new else '-'} {name} {new or old}"
            )
    yield from (f"{click.style(_shown(folder), bold=True)} (removed)" for folder in removed)
    changes = {str(change): change for lock in locks for change in lock["plan"]["changes"]}
    yield from text.change_lines(list(changes.values()))
    yield from map(
        text.warning, dict.fromkeys(w for lock in locks for w in lock["plan"]["warnings"])
    )
