"""`verify`: the probe and the inspection, for any environment."""

import os
import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from envbuilder.commands.context import Context
from envbuilder.environment import fingerprints
from envbuilder.environment.record import (
    FOLDER,
    DamagedRecordError,
    Record,
    constraints_path,
    read_record,
)
from envbuilder.environment.replacement import Site
from envbuilder.machine.describe import Description
from envbuilder.machine.model import Gpu, Machine
from envbuilder.plan.model import wanted_gpus
from envbuilder.util.errors import InputError
from envbuilder.verify.runner import TIME_LIMIT, ProbeJob
from envbuilder.verify.verdict import run_verification

_PYTHONS = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")


def verify(
    context: Context, environment: Path | None, description: Description, time_limit: float
) -> dict[str, Any]:
    """The report as JSON, with doctor's findings after a failure."""
    python, prefix = locate(environment or default_environment())
    notes: tuple[str, ...] = ()
    try:
        record = read_record(prefix)
    except DamagedRecordError as error:
        record, notes = None, (f"{error.message} Its smoke test is not run.",)
    job = probe_job(python, record, time_limit)
    wanted, described = gpus_to_verify(context, description, record)
    report = run_verification(
        job,
        context.here,
        wanted,
        context.catalog,
        context.progress,
        described=described,
        machines=context.machines(description) if description else (),
    )
    report = replace(report, notes=(*report.notes, *notes, *_folder_notes(prefix, record)))
    # A question about another machine leaves the record as it is, and so does a read-only folder.
    if record and not description:
        check = fingerprints.of_check(context.here, wanted, fingerprints.of_packages(prefix))
        Site(prefix).update_record(record, record.verified(report.to_json(), check))
    findings = []
    if report.failures:
        from envbuilder.commands.doctor import explain_verification

        diagnosis = explain_verification(context, python, description, report, time_limit)
        findings = diagnosis.to_json()["findings"]
    return {**report.to_json(), "executable": str(python), "findings": findings}


def _folder_notes(prefix: Path, record: Record | None) -> Iterator[str]:
    for folder in Site(prefix).foreign_work():
        yield f"{folder} was not left by an envbuild of yours, so nothing in it was put back."
    if record and not constraints_path(prefix).exists():
        yield (
            f"{constraints_path(prefix)} is missing, so pip and uv cannot install here. "
            "`envbuild create` writes it again."
        )


def probe_job(python: Path, record: Record | None, time_limit: float = TIME_LIMIT) -> ProbeJob:
    # Bytecode that root left in someone's environment could not be removed by its owner.
    variables = {} if _is_own(python.parent) else {"PYTHONDONTWRITEBYTECODE": "1"}
    if not record:
        return ProbeJob(python, variables, time_limit=time_limit)
    source = record.source if record.source and record.source.is_dir() else None
    variables |= record.plan["variables"]
    return ProbeJob(python, variables, record.modules, record.smoke, source, time_limit)


def _is_own(folder: Path) -> bool:
    return sys.platform == "win32" or folder.stat().st_uid == os.geteuid()


def gpus_to_verify(
    context: Context, description: Description, record: Record | None
) -> tuple[list[tuple[Machine, Gpu]], bool]:
    """The GPUs to verify for, and whether they are other than this machine's as it is."""
    variant = record.plan["torch"]["variant"] if record else ""
    machines = context.machines(description)
    if description:
        if any(machine.platform != context.here.platform for machine in machines):
            raise InputError(
                f"An environment on {context.here.platform} cannot serve another platform.",
                "Verify it on a machine of that platform.",
            )
        return wanted_gpus(machines, ""), True
    local = wanted_gpus(machines, "" if variant == "cpu" else variant)
    if record and record.machines:
        recorded = wanted_gpus(record.machines, variant)
        if not recorded or not local:
            return recorded, True
    return local, False


def default_environment() -> Path:
    here = Path.cwd()
    if active := os.environ.get("VIRTUAL_ENV"):
        return Path(active)
    if (here / ".venv").is_dir():
        return here / ".venv"
    ours = [folder.parent for folder in here.glob(f"*/{FOLDER}")]
    if len(ours) == 1:
        return ours[0]
    if active := os.environ.get("CONDA_PREFIX"):
        return Path(active)
    raise InputError(
        "No environment is active, and there is no single one in this folder.",
        "Name one: its folder, or the path of its Python.",
    )


def locate(path: Path) -> tuple[Path, Path]:
    """The Python and the prefix. A venv's Python is a link, which must not be followed."""
    if not path.exists() and len(path.parts) == 1 and (found := shutil.which(str(path))):
        path = Path(found)
    path = path.absolute()
    prefix = path.parent
    if prefix.name in ("bin", "Scripts"):
        prefix = prefix.parent
        Site(prefix).recover()  # A killed run may have moved this very file.
    if path.is_file():
        return path, prefix
    for prefix in (path, path / ".venv"):
        Site(prefix).recover()
        for name in _PYTHONS:
            if (prefix / name).is_file():
                return prefix / name, prefix
            if (prefix / name).is_symlink():
                raise InputError(
                    f"{prefix / name} points to a Python that is gone.",
                    "Build the environment again with `envbuild create`.",
                )
    raise InputError(
        f"There is no Python in {path}.", "Name an environment's folder, or its Python."
    )
