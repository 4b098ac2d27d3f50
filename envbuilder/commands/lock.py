"""`lock`: write the project's lock folders, or check them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from envbuilder.commands.lock_check import find_stale
from envbuilder.commands.lock_targets import unused_locks
from envbuilder.commands.places import default_output
from envbuilder.commands.session import prepare
from envbuilder.config.request import Request
from envbuilder.lockfile.store import LockStore
from envbuilder.plan.document import plan_to_json
from envbuilder.util.progress import Progress


def lock(
    request: Request,
    progress: Progress,
    folder: Path | None,
    *,
    every: bool,
    upgrade: frozenset[str] | None,
) -> dict[str, Any]:
    """Lock for the request's machines, or for `every` target, and return what changed as JSON.

    `upgrade` names the packages that may move without need; None stands for all.
    """
    from envbuilder.commands.lock_update import update_locks  # Checking needs no resolver.

    session = prepare(request, progress, Path.cwd(), machines=False)
    store = LockStore.of(session.inputs.project, folder)
    if folder is None:
        default_output(store.folder)
    results, removed = update_locks(session, store, upgrade, every=every)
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
    unused = list(map(str, unused_locks(session, store)))
    return {"schema": 1, "locks": locks, "removed": list(map(str, removed)), "unused": unused}


def check_locks(
    request: Request, progress: Progress, folder: Path | None, *, every: bool
) -> dict[str, Any]:
    """Return the stale locks as JSON, with what renews them. This needs no network."""
    session = prepare(replace(request, offline=True), progress, Path.cwd(), machines=False)
    store = LockStore.of(session.inputs.project, folder)
    stale = find_stale(session, store, every=every)
    return {
        "schema": 1,
        "stale": [lock.text for lock in stale],
        "hints": list(dict.fromkeys(lock.remedy for lock in stale)),
        "unused": list(map(str, unused_locks(session, store))),
    }
