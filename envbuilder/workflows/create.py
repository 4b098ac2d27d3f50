"""`create`: the least work that leaves a verified environment for the request."""

import os
import shlex
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from envbuilder.catalog.model import numbers
from envbuilder.errors import InputError
from envbuilder.install.record import Fingerprints, Record, constraints_path
from envbuilder.install.site import Site, check_prefix
from envbuilder.machine.model import Machine
from envbuilder.plan.document import plan_to_json
from envbuilder.plan.model import Plan, Question
from envbuilder.progress import Progress, some_of
from envbuilder.verify.report import Report
from envbuilder.verify.verdict import verify_subject
from envbuilder.workflows.places import default_prefix
from envbuilder.workflows.planning import Request, Task, prepare
from envbuilder.workflows.standing import Standing, fingerprints_of
from envbuilder.workflows.verification import locate, subject_of


@dataclass(frozen=True)
class Outcome:
    prefix: Path
    machines: str
    activation: str
    record: Record
    built: bool = False
    earlier: bool = False
    """Nothing had changed, so the report is that of an earlier run."""
    restored: bool = False
    saved: Path | None = None
    findings: tuple[dict[str, Any], ...] = ()

    def to_json(self) -> dict[str, Any]:
        plan = dict(self.record.plan)
        return {
            **self.record.report,
            "prefix": str(self.prefix),
            "attempts": plan.pop("attempts", []),
            "plan": plan,
            "findings": list(self.findings),
            "built": self.built,
            "earlier": self.earlier,
            "verified_at": self.record.verified_at,
            "restored": self.restored,
            "saved": self.saved and str(self.saved),
            "activate": self.activation,
        }


def create(
    request: Request,
    progress: Progress,
    prefix: Path | None = None,
    name: str | None = None,
    *,
    rebuild: bool = False,
) -> Outcome:
    if name and prefix:
        raise InputError("--name and --prefix both say where the environment goes.", "Keep one.")
    if name and request.flags.get("backend") == "venv":
        raise InputError("--name is for conda environments.", "Use --prefix for a venv.")
    if name:
        from envbuilder.install.conda import named_prefix

        request = replace(request, flags={**request.flags, "backend": "conda"})
        prefix = named_prefix(name)
    task = prepare(request, progress, Path.cwd())
    task = replace(task, question=_buildable_here(task.question, task.context.here))
    prefix = prefix or default_prefix(task.source, progress)
    prefix = Path(os.path.realpath(prefix))  # `Path.resolve` raises on a loop of links.
    check_prefix(prefix)
    if task.interpreter and task.interpreter.path.is_relative_to(prefix):
        raise InputError("--python points into the environment being replaced.", "Give a version.")
    Site(prefix).recover()
    return _Creation(task, prefix, name).run(rebuild=rebuild)


def _buildable_here(question: Question, here: Machine) -> Question:
    """An environment for other machines is still installed, and checked, on this one."""
    if question.platform != here.platform:
        raise InputError(
            f"An environment for {question.platform} cannot be built on {here.platform}.",
            "Run `envbuild create` there. `envbuild plan` works for any platform.",
        )

    def limited(machine: Machine) -> Machine:
        if here.musl:
            return replace(machine, musl=True)
        if here.glibc and machine.glibc and numbers(here.glibc) < numbers(machine.glibc):
            return replace(machine, glibc=here.glibc, sources={**machine.sources, "glibc": "libc"})
        return machine

    return replace(question, machines=tuple(map(limited, question.machines)))


class _Creation:
    def __init__(self, task: Task, prefix: Path, name: str | None) -> None:
        self._task, self._context, self._prefix, self._name = task, task.context, prefix, name
        self._described = bool(task.request.description) or task.question.wishes.variant == "cpu"

    def run(self, *, rebuild: bool) -> Outcome:
        plan, note = self._task.plan(), self._context.progress.note
        now = fingerprints_of(self._task, plan, self._prefix)
        standing = None if rebuild else Standing.find(self._task, plan, self._prefix, now)
        if standing is None:
            return self._build(plan, now)
        earlier = standing.record
        if drifted := standing.drifted():
            note(f"Bringing the environment back to its lock. Changed: {some_of(drifted)}.")
            if added := [name for name in standing.added() if name not in drifted]:
                note(f"That removes what was added: {some_of(added)}.")
            if own := standing.own_plan():
                return self._build(own, earlier.fingerprints)
            return self._build(plan, now)
        if not constraints_path(self._prefix).exists() and not self._restore_guard(standing):
            return self._build(plan, now)
        if standing.verdict_stands():
            return replace(self._kept(earlier, now), earlier=True)
        if not (own := standing.own_plan()):
            note("The environment that is there does not fit this machine, so it is built again.")
            return self._build(plan, now)
        note("The environment has all of its packages, and needs only to be verified again.")
        record, report = self._verify_again(standing, own)
        if not report.failures:
            return self._kept(record, now)
        if report.machine_at_fault:
            return replace(self._outcome(record), findings=_findings(own, report))
        note("It does not pass, so it is built again.")
        return self._build(plan, now)

    def _kept(self, record: Record, now: Fingerprints) -> Outcome:
        if self._task.question.gpus and now.first_choice != record.fingerprints.first_choice:
            self._context.progress.note(
                f"A new environment would get {now.first_choice}; --rebuild changes to that."
            )
        return self._outcome(record)

    def _restore_guard(self, standing: Standing) -> bool:
        """Write the guard's constraints again. Return False if the lock for them is gone too."""
        from envbuilder.install.guard import write_constraints
        from envbuilder.lock.folder import open_lock

        own = standing.own_plan()
        if not (own and own.lock):
            return False
        file = write_constraints(*open_lock(own, own.lock), self._prefix)
        self._context.progress.note(f"{file} was missing, and has been written again.")
        return True

    def _verify_again(self, standing: Standing, plan: Plan) -> tuple[Record, Report]:
        context, earlier, now = self._context, standing.record, plan_to_json(plan)
        report = verify_subject(
            subject_of(locate(self._prefix)[0], earlier),
            context.here,
            plan.question.gpus,
            context.catalog,
            context.progress,
            described=self._described,
        )
        record = replace(
            earlier.verified(report.to_json(), standing.check),
            plan=earlier.plan | {key: now[key] for key in ("machines", "reasons", "warnings")},
            machines=plan.question.machines if self._described else (),
        )
        Site(self._prefix).update_record(earlier, record)
        return record, report

    def _build(self, plan: Plan, fingerprints: Fingerprints) -> Outcome:
        from envbuilder.workflows.building import Builder

        builder = Builder(self._task, self._prefix, described=self._described)
        built = builder.run(plan, fingerprints)
        outcome = replace(
            self._outcome(built.record), built=True, restored=built.restored, saved=built.saved
        )
        return replace(outcome, findings=_findings(built.plan, built.report))

    def _outcome(self, record: Record) -> Outcome:
        return Outcome(self._prefix, self._task.question.machines_text, self._activation(), record)

    def _activation(self) -> str:
        if self._task.question.wishes.backend == "conda":
            from envbuilder.install.conda import get_conda

            conda = get_conda(self._context.settings, self._context.progress)
            return conda.activation(self._prefix, self._name)
        inside = self._prefix.is_relative_to(Path.cwd())
        prefix = self._prefix.relative_to(Path.cwd()) if inside else self._prefix
        if sys.platform == "win32":
            return f'& "{self._prefix / "Scripts" / "activate.ps1"}"'
        script = str(prefix / "bin" / "activate")
        return f"source {shlex.quote(f'./{script}' if script.startswith('-') else script)}"


def _findings(plan: Plan, report: Report) -> tuple[dict[str, Any], ...]:
    """Return doctor's findings on a verification that failed."""
    if not report.failures:
        return ()
    from envbuilder.workflows.diagnosis import explain_creation

    return tuple(explain_creation(plan, report).to_json()["findings"])
