"""`doctor`: from an environment, a pasted text or a failed verification to a diagnosis."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import IO

from envbuilder.commands import verify as verification
from envbuilder.commands.context import Context
from envbuilder.doctor import live
from envbuilder.doctor.diagnosis import Diagnosis, diagnose
from envbuilder.doctor.evidence import Evidence
from envbuilder.doctor.logs import read_log
from envbuilder.doctor.pasted import read_pasted
from envbuilder.environment.record import DamagedRecordError, Record, read_record
from envbuilder.environment.snapshot import Snapshot
from envbuilder.machine.describe import Description, describe
from envbuilder.machine.model import Access, Gpu, Machine
from envbuilder.plan.model import Plan
from envbuilder.util.errors import InputError
from envbuilder.verify.report import Report
from envbuilder.verify.runner import TIME_LIMIT
from envbuilder.verify.verdict import run_verification


def diagnose_environment(
    context: Context,
    environment: Path | None,
    description: Description,
    time_limit: float = TIME_LIMIT,
) -> Diagnosis:
    environment = environment or verification.default_environment()
    if environment.is_dir():  # A repair that was killed half-way may have moved its Python.
        Snapshot(environment).recover()
    python, prefix = verification.locate(environment)
    Snapshot(prefix).recover()
    return examine(context, python, prefix, description, time_limit)


def examine(
    context: Context, python: Path, prefix: Path, description: Description, time_limit: float
) -> Diagnosis:
    record = _record(prefix)
    job = live.as_the_user_runs_it(verification.probe_job(python, record, time_limit))
    wanted, described = verification.gpus_to_verify(context, description, record)
    report = run_verification(
        job,
        context.here,
        wanted,
        context.catalog,
        context.progress,
        described=described,
        machines=context.machines(description) if description else (),
    )
    evidence = live.read_report(report, _machines(context, description, wanted, described))
    with context.progress.step("Looking at the packages and libraries"):
        evidence = live.add_environment(evidence, job, record)
    return diagnose(evidence, context.catalog, context.settings.torch_index)


def diagnose_text(
    context: Context,
    stream: IO[bytes],
    name: str,
    description: Description,
    torch_index: str | None = None,
) -> Diagnosis:
    """The index in the settings is this machine's, so the cures use only one that is passed."""
    evidence = read_pasted(read_log(stream, name), context.catalog)
    if description:
        evidence = _described(evidence, description, context)
    return diagnose(evidence, context.catalog, torch_index)


def explain_verification(
    context: Context, python: Path, description: Description, report: Report, time_limit: float
) -> Diagnosis:
    """Of the environment as `verify` ran it, without running the checks again."""
    record = _record(verification.locate(python)[1])
    wanted, described = verification.gpus_to_verify(context, description, record)
    evidence = live.read_report(report, _machines(context, description, wanted, described))
    job = verification.probe_job(python, record, time_limit)
    with contextlib.suppress(InputError):  # The report already says that Python does not start.
        evidence = live.add_environment(evidence, job, record)
    return diagnose(evidence, context.catalog, context.settings.torch_index)


def explain_creation(plan: Plan, report: Report) -> Diagnosis:
    """From the report alone, since the environment that failed may be gone."""
    inputs = plan.inputs
    evidence = live.read_report(report, inputs.machines)
    return diagnose(evidence, inputs.catalog, inputs.overrides.torch_index)


def _record(prefix: Path) -> Record | None:
    try:
        return read_record(prefix)
    except DamagedRecordError:
        return None


def _machines(
    context: Context, description: Description, wanted: list[tuple[Machine, Gpu]], described: bool
) -> tuple[Machine, ...]:
    if wanted:
        return tuple({id(machine): machine for machine, _ in wanted}.values())
    # Where the CPU alone was asked for, nothing about a GPU is a fault.
    machines = context.machines(description) if description else (context.here,)
    return tuple(replace(m, gpus=(), access=Access.READY) if described else m for m in machines)


def _described(evidence: Evidence, flags: Description, context: Context) -> Evidence:
    """The flags outrank the text, and the text outranks what the flags leave to assumption."""
    pasted = evidence.machines[0]
    if flags.platform:
        alone = Description(gpu=("none",), platform=flags.platform)
        pasted = replace(pasted, platform=context.machines(alone)[0].platform)
    whole = bool(flags.instance or flags.machine or flags.target)
    known = evidence.platform_known or whole or bool(flags.platform)
    platform = flags.platform if whole else pasted.platform if flags.gpu else None
    machines = describe(
        replace(flags, platform=platform), context.catalog, lambda: pasted, context.settings.targets
    )

    def completed(machine: Machine) -> Machine:
        sources, driver, glibc = dict(machine.sources), machine.driver, machine.glibc
        if pasted.driver and sources.get("driver") == "assumed":
            driver, sources["driver"] = pasted.driver, "pasted"
        if pasted.glibc and sources.get("glibc") == "assumed":
            glibc, sources["glibc"] = pasted.glibc, "pasted"
        return replace(machine, driver=driver, glibc=glibc, sources=sources)

    return replace(evidence, machines=tuple(map(completed, machines)), platform_known=known)
