"""`create`: the least work that leaves a verified environment for the request."""

import os
import shlex
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from envbuilder.catalog.model import numbers
from envbuilder.commands.places import default_prefix
from envbuilder.commands.reuse import ExistingEnvironment, fingerprints_of
from envbuilder.commands.session import Session, prepare
from envbuilder.commands.verify import locate, probe_job
from envbuilder.config.request import Request
from envbuilder.environment.record import Fingerprints, Record, constraints_path
from envbuilder.environment.replacement import Site, check_prefix
from envbuilder.machine.model import Machine
from envbuilder.plan.document import plan_to_json
from envbuilder.plan.model import Plan, PlanInputs
from envbuilder.util.errors import InputError
from envbuilder.util.progress import Progress, some_of
from envbuilder.verify.report import Report
from envbuilder.verify.verdict import run_verification


@dataclass(frozen=True)
class CreateResult:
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
) -> CreateResult:
    if name and prefix:
        raise InputError("--name and --prefix both say where the environment goes.", "Keep one.")
    if name and request.backend == "venv":
        raise InputError("--name is for conda environments.", "Use --prefix for a venv.")
    if name:
        from envbuilder.tools.conda import named_prefix

        request = replace(request, backend="conda")
        prefix = named_prefix(name)
    session = prepare(request, progress, Path.cwd())
    session = replace(session, inputs=_buildable_here(session.inputs, session.context.here))
    prefix = prefix or default_prefix(session.source, progress)
    prefix = Path(os.path.realpath(prefix))  # `Path.resolve` raises on a loop of links.
    check_prefix(prefix)
    if session.interpreter and session.interpreter.path.is_relative_to(prefix):
        raise InputError("--python points into the environment being replaced.", "Give a version.")
    Site(prefix).recover()
    return _Creation(session, prefix, name).run(rebuild=rebuild)


def _buildable_here(inputs: PlanInputs, here: Machine) -> PlanInputs:
    """An environment for other machines is still installed, and checked, on this one."""
    if inputs.platform != here.platform:
        raise InputError(
            f"An environment for {inputs.platform} cannot be built on {here.platform}.",
            "Run `envbuild create` there. `envbuild plan` works for any platform.",
        )

    def limited(machine: Machine) -> Machine:
        if here.musl:
            return replace(machine, musl=True)
        if here.glibc and machine.glibc and numbers(here.glibc) < numbers(machine.glibc):
            return replace(machine, glibc=here.glibc, sources={**machine.sources, "glibc": "libc"})
        return machine

    return replace(inputs, machines=tuple(map(limited, inputs.machines)))


class _Creation:
    def __init__(self, session: Session, prefix: Path, name: str | None) -> None:
        self._session, self._context, self._prefix, self._name = (
            session,
            session.context,
            prefix,
            name,
        )
        self._described = bool(session.description) or session.inputs.overrides.variant == "cpu"

    def run(self, *, rebuild: bool) -> CreateResult:
        plan, note = self._session.plan(), self._context.progress.note
        now = fingerprints_of(self._session, plan, self._prefix)
        existing = (
            None if rebuild else ExistingEnvironment.find(self._session, plan, self._prefix, now)
        )
        if existing is None:
            return self._build(plan, now)
        earlier = existing.record
        if drifted := existing.drifted():
            note(f"Bringing the environment back to its lock. Changed: {some_of(drifted)}.")
            if added := [name for name in existing.added() if name not in drifted]:
                note(f"That removes what was added: {some_of(added)}.")
            if own := existing.own_plan():
                return self._build(own, earlier.fingerprints)
            return self._build(plan, now)
        if not constraints_path(self._prefix).exists() and not self._restore_guard(existing):
            return self._build(plan, now)
        if existing.verdict_stands():
            return replace(self._kept(earlier, now), earlier=True)
        if not (own := existing.own_plan()):
            note("The environment that is there does not fit this machine, so it is built again.")
            return self._build(plan, now)
        note("The environment has all of its packages, and needs only to be verified again.")
        record, report = self._verify_again(existing, own)
        if not report.failures:
            return self._kept(record, now)
        if report.machine_at_fault:
            return replace(self._outcome(record), findings=_findings(own, report))
        note("It does not pass, so it is built again.")
        return self._build(plan, now)

    def _kept(self, record: Record, now: Fingerprints) -> CreateResult:
        if self._session.inputs.gpus and now.first_choice != record.fingerprints.first_choice:
            self._context.progress.note(
                f"A new environment would get {now.first_choice}; --rebuild changes to that."
            )
        return self._outcome(record)

    def _restore_guard(self, existing: ExistingEnvironment) -> bool:
        """Write the guard's constraints again. Return False if the lock for them is gone too."""
        from envbuilder.environment.guard import write_constraints
        from envbuilder.lockfile.lock_files import open_lock

        own = existing.own_plan()
        if not (own and own.lock):
            return False
        file = write_constraints(*open_lock(own, own.lock), self._prefix)
        self._context.progress.note(f"{file} was missing, and has been written again.")
        return True

    def _verify_again(self, existing: ExistingEnvironment, plan: Plan) -> tuple[Record, Report]:
        context, earlier, now = self._context, existing.record, plan_to_json(plan)
        report = run_verification(
            probe_job(locate(self._prefix)[0], earlier),
            context.here,
            plan.inputs.gpus,
            context.catalog,
            context.progress,
            described=self._described,
        )
        record = replace(
            earlier.verified(report.to_json(), existing.check),
            plan={
                **earlier.plan,
                "machines": now["machines"],
                "reasons": now["reasons"],
                "warnings": now["warnings"],
            },
            machines=plan.inputs.machines if self._described else (),
        )
        Site(self._prefix).update_record(earlier, record)
        return record, report

    def _build(self, plan: Plan, fingerprints: Fingerprints) -> CreateResult:
        from envbuilder.commands.build import Builder

        builder = Builder(self._session, self._prefix, described=self._described)
        built = builder.run(plan, fingerprints)
        outcome = replace(
            self._outcome(built.record), built=True, restored=built.restored, saved=built.saved
        )
        return replace(outcome, findings=_findings(built.plan, built.report))

    def _outcome(self, record: Record) -> CreateResult:
        return CreateResult(
            self._prefix, self._session.inputs.machines_text, self._activation(), record
        )

    def _activation(self) -> str:
        if self._session.inputs.overrides.backend == "conda":
            from envbuilder.tools.conda import get_conda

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
    from envbuilder.commands.doctor import explain_creation

    return tuple(explain_creation(plan, report).to_json()["findings"])
