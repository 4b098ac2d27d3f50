"""`lock --check`: whether the locks are still good, and what renews those that are not."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from envbuilder.commands.lock_targets import inputs_by_target, removed_targets, unused_locks
from envbuilder.commands.session import Session, prepare
from envbuilder.config.request import Request
from envbuilder.lockfile import lock_files
from envbuilder.lockfile.selection import STALE, judge
from envbuilder.lockfile.store import LockStore, StoredLock
from envbuilder.machine.model import Machine
from envbuilder.plan.model import PlanInputs
from envbuilder.util.progress import Progress

_SAME_FLAGS = (
    "If it was made with flags such as --with, --override or --cuda-toolkit, this check and that "
    "command need them too."
)


def check_locks(
    request: Request, progress: Progress, folder: Path | None, *, every: bool
) -> dict[str, Any]:
    """Return the stale locks as JSON, with what renews them. This needs no network."""
    session = prepare(replace(request, offline=True), progress, Path.cwd(), machines=False)
    store = LockStore.of(session.inputs.project, folder)
    remedies = dict(_stale(session, store, every=every))
    return {
        "schema": 1,
        "stale": list(remedies),
        "hints": list(dict.fromkeys(remedies.values())),
        "unused": unused_locks(session, store),
    }


def _stale(session: Session, store: LockStore, *, every: bool) -> Iterator[tuple[str, str]]:
    """Yield each fault and its remedy: for the machines that the flags name, or else for all."""
    backend = session.inputs.overrides.backend
    locks = [s for s in store.locks() if s.manifest.backend == backend] or store.locks()
    names_machines = bool(session.description) or every
    if names_machines:
        asked = inputs_by_target(session, every=every)
    elif session.context.settings.targets:
        asked = inputs_by_target(session, every=True)
    else:
        asked = {}

    change = "without" if names_machines else "with --all in place of"
    for name, inputs in asked.items():
        for text in _of_target(name, inputs, locks, session):
            yield text, f"To renew the locks, run this command {change} --check."
    for stored in locks:
        if names_machines or asked.keys() & stored.manifest.targets:
            continue
        anywhere = replace(session.inputs, machines=(Machine(stored.manifest.build.platform),))
        if fault := _fault(stored, anywhere, session):
            flags = f" {_SAME_FLAGS}" if fault == STALE else ""
            yield f"{stored.folder.name}: {fault}.", _remedy(stored, session) + flags
    if not (locks or asked):
        remedy = "Run `envbuild lock`, with the flags that describe the machine if it is another."
        yield f"There is no lock in {store.folder}.", remedy


def _of_target(
    name: str, inputs: PlanInputs, locks: list[StoredLock], session: Session
) -> Iterator[str]:
    own = [stored for stored in locks if name in stored.manifest.targets]
    for stored in own:
        if fault := _fault(stored, inputs, session):
            yield f"{stored.folder.name}, for {name}: {fault}."
    if not own and all(_fault(stored, inputs, session) for stored in locks):
        yield f"No lock is for {name}."


def _fault(stored: StoredLock, inputs: PlanInputs, session: Session) -> str | None:
    outcome = judge(inputs, stored, session.dated)
    if outcome != STALE and (edited := lock_files.edited_files(stored)):
        return f"{' and '.join(edited)} is not as it was written"
    return outcome if isinstance(outcome, str) else None


def _remedy(stored: StoredLock, session: Session) -> str:
    """Say how to renew the lock, which locking for this machine would not do."""
    names, gone = stored.manifest.targets, removed_targets(session, stored)
    if gone.issuperset(names):
        return f"Delete {stored.folder.name}, or put {' or '.join(names)} back in the settings."
    if stored.manifest.backend != session.inputs.overrides.backend:
        return f"Check {stored.folder.name} with --backend {stored.manifest.backend}."
    machines = " and for ".join(name for name in names if name not in gone)
    return f"Run `envbuild lock` for {machines}: there, or with the flags that describe it."
