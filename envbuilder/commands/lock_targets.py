"""The targets that `lock` is asked about, and those that are gone."""

from collections.abc import Iterator
from dataclasses import replace

from envbuilder.catalog.model import numbers
from envbuilder.commands.session import Session
from envbuilder.lockfile.store import LockStore, StoredLock
from envbuilder.lockfile.targets import is_description, target_name
from envbuilder.machine.model import Machine
from envbuilder.plan.model import PlanInputs
from envbuilder.util.errors import InputError


def inputs_by_target(session: Session, *, every: bool) -> dict[str, PlanInputs]:
    """Return inputs for each target, and for the machines that the other flags describe."""
    context, description = session.context, session.description
    names = (*description.target, *(context.settings.targets if every else ()))
    if every and not names:
        raise InputError("No targets are written down.", "Add [tool.envbuild.targets.NAME] tables.")
    shared = replace(description, gpu=(), instance=(), machine=())
    wanted = {name: replace(shared, target=(name,)) for name in names}
    if not names or description.gpu or description.instance or description.machine:
        wanted[""] = replace(description, target=())
    asked = {}
    for name, one in wanted.items():
        inputs = widened(replace(session.inputs, machines=context.machines(one)))
        asked[name or target_name(inputs.stored_name)] = inputs
    return asked


def widened(inputs: PlanInputs) -> PlanInputs:
    """Lower the machines' system versions, so that a lock needs no newer one than it must."""
    policy = inputs.catalog.policy
    breaking = [fault.glibc_from for fault in inputs.catalog.faults if fault.glibc_from]

    def served(machine: Machine) -> Iterator[Machine]:
        older = machine
        if machine.glibc and machine.sources.get("glibc") != "described":
            older = replace(machine, glibc=min(machine.glibc, policy.assumed_glibc, key=numbers))
        if machine.macos:
            older = replace(machine, macos=min(machine.macos, policy.assumed_macos, key=numbers))
        yield older
        # Some builds fail on a new glibc, and the lock must still run on the machine itself.
        if older != machine and any(glibc <= numbers(machine.glibc or "0") for glibc in breaking):
            yield machine

    return replace(inputs, machines=tuple(m for one in inputs.machines for m in served(one)))


def removed_targets(session: Session, stored: StoredLock) -> set[str]:
    """Return the targets that the lock was made for, and that the settings no longer have."""
    named = {name for name in stored.manifest.targets if not is_description(name)}
    return named - session.context.settings.targets.keys()


def unused_locks(session: Session, store: LockStore) -> list[str]:
    return [
        str(stored.folder)
        for stored in store.locks()
        if stored.manifest.targets
        and removed_targets(session, stored) == {*stored.manifest.targets}
    ]
