"""`verify`: the probe and the inspection, for any environment."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from envbuilder.commands.context import Context
from envbuilder.commands.probing import Scope, probe, probe_job
from envbuilder.environment import fingerprints
from envbuilder.environment.environment import Environment
from envbuilder.environment.locate import open_environment
from envbuilder.environment.record import DamagedRecordError, constraints_path, read_record
from envbuilder.machine.describe import Description


def verify(
    context: Context, path: Path | None, description: Description, time_limit: float
) -> dict[str, Any]:
    """Return the report as JSON, with doctor's findings after a failure."""
    environment = open_environment(path)
    record = environment.record()
    job = probe_job(environment.python, record, time_limit)
    scope = Scope.of(context, description, record)
    report = probe(context, job, scope)
    report = replace(report, notes=(*report.notes, *_folder_notes(environment)))
    if record and not description:  # A question about another machine leaves the record as it is.
        packages = fingerprints.of_packages(environment.prefix)
        check = fingerprints.of_check(context.here, scope.gpus, packages)
        environment.update_record(record, record.verified(report.to_json(), check))
    findings = []
    if report.failures:
        from envbuilder.commands.doctor import explain_verification  # Slow to import.

        findings = explain_verification(context, job, scope, record, report).to_json()["findings"]
    return {**report.to_json(), "executable": str(job.python), "findings": findings}


def _folder_notes(environment: Environment) -> Iterator[str]:
    """Yield what is wrong with envbuild's own files in the environment."""
    for folder in environment.foreign_work():
        yield f"{folder} was not left by an envbuild of yours, so nothing in it was put back."
    try:
        record = read_record(environment.prefix)
    except DamagedRecordError as error:
        yield f"{error.message} Its smoke test is not run."
        return
    if record and not (file := constraints_path(environment.prefix)).exists():
        yield f"Without {file}, pip and uv cannot install here. `envbuild create` writes it again."
