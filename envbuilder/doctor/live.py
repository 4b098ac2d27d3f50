"""Evidence from an environment on this machine, also one in which `import torch` crashes."""

import contextlib
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from envbuilder.doctor import installed
from envbuilder.doctor.collector import MARK
from envbuilder.doctor.evidence import Environment, Evidence, Torch, version_of
from envbuilder.doctor.logs import plain_lines
from envbuilder.doctor.messages import find_messages
from envbuilder.environment.record import Record
from envbuilder.lockfile.model import Pin
from envbuilder.machine.model import Access, Machine
from envbuilder.util import process
from envbuilder.util.errors import InputError
from envbuilder.util.shapes import DOTTED, SYSTEM_TEXT, Either, fits, shaped_json
from envbuilder.verify.inspection import installed_build
from envbuilder.verify.probe import OPTIONAL
from envbuilder.verify.report import Report
from envbuilder.verify.runner import ProbeJob

_COLLECTOR = Path(__file__).with_name("collector.py")
_IMPORT_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONNOUSERSITE")
_SHM = Path("/dev/shm")
_PYTHON_FACTS = {
    **dict.fromkeys(("prefix", "site_packages", "scripts"), SYSTEM_TEXT),
    "python": DOTTED,
    "is_venv": bool,
    "path": [SYSTEM_TEXT],
    "user_site": Either(None, SYSTEM_TEXT),
}
_RUNTIME_FACTS = {
    "importing?": Either(None, str),
    "failed?": (str, str),
    "libraries?": [SYSTEM_TEXT],
    "memory?": [(int, int)],
}
_LOCKED = {
    "name": re.compile(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", re.ASCII),
    "version": str,
    "url?": SYSTEM_TEXT,
}


def as_the_user_runs_it(job: ProbeJob) -> ProbeJob:
    """With the variables that envbuild otherwise keeps from a child: they may be the fault."""
    variables = {name: os.environ[name] for name in _IMPORT_VARIABLES if os.environ.get(name)}
    if path := variables.get("PYTHONPATH"):  # The probe runs in another folder.
        entries = (str(Path(entry).absolute()) for entry in path.split(os.pathsep))
        variables["PYTHONPATH"] = os.pathsep.join(entries)
    return replace(job, variables={**job.variables, **variables})


def read_report(report: Report, machines: tuple[Machine, ...]) -> Evidence:
    """What verification alone shows."""
    torch = Torch()
    if build := installed_build(report.facts, machines[0].platform):
        torch = Torch(version_of(report.facts["torch"]), build.variant, build.targets, build.cudnn)
    if report.reached_gpu:  # That outranks a slow or absent NVML.
        machines = tuple(replace(m, access=Access.READY) if m.nvml_silent else m for m in machines)
    warnings = [check for check in report.warnings if check.on_gpu or check.name in OPTIONAL]
    if not report.found_no_free_gpu:  # A busy GPU is no fault while another one works.
        warnings = [check for check in warnings if check.problem != "busy"]
    said = "\n".join(check.detail for check in (*report.failures, *warnings))
    return Evidence(
        machines=machines,
        python=".".join(report.facts.get("python", "").split(".")[:2]) or None,
        torch=torch,
        messages=find_messages(plain_lines(said)),
        libraries=tuple(report.facts.get("libraries", ())),
        report=report,
    )


def add_environment(evidence: Evidence, job: ProbeJob, record: Record | None) -> Evidence:
    facts, result = _collect(job)
    if not fits(facts, _PYTHON_FACTS):
        raise InputError(
            f"{job.python} does not run as Python 3.7 or newer: {result.tail(2)}",
            "Check PYTHONHOME, or paste the error into `envbuild doctor --log -`.",
        )
    prefix, path = Path(facts["prefix"]), [Path(entry) for entry in facts["path"] if entry]
    found = list(installed.distributions(path))
    conda = list(installed.conda_records(prefix))
    folders = tuple(dict.fromkeys(p.resolve() for p in path if (p / "torch/__init__.py").is_file()))

    owners = {
        module: package.name
        for package, distribution in found
        if package.name.startswith("opencv") or any(r.name == "torch" for r in package.requires)
        for module in installed.compiled_modules(distribution)
    }
    runtime, result = _collect(job, ["torch", *owners])
    errors = {owners.get(module, module): said for module, said in runtime["failures"].items()}
    if module := runtime.get("importing"):
        fate = "hung" if result.timed_out else f"crashed: {result.tail(2)}"
        errors[owners.get(module, module)] = f"the import {fate}"

    variables = {name: os.environ.get(name, "") for name in ("LD_LIBRARY_PATH", "LD_PRELOAD")}
    variables |= job.variables
    bundled = installed.bundled_libraries(folders[0]) if folders else {}
    environment = Environment(
        python=job.python,
        prefix=prefix,
        kind=_kind(prefix, facts["is_venv"]),
        site_packages=Path(facts["site_packages"]).resolve(),
        scripts=Path(facts["scripts"]),
        user_site=Path(facts["user_site"]).resolve() if facts["user_site"] else None,
        torch_folders=folders,
        variables=variables,
        bundled=bundled,
        rivals=tuple(installed.rival_libraries(bundled, variables)),
        import_errors=errors,
        conda=tuple(record for record, _ in conda),
        shm_mib=shutil.disk_usage(_SHM).total >> 20 if _SHM.is_dir() else None,
        lock=_locked(record) if record else (),
    )
    packages = [package for package, _ in found]
    names = {package.name for package in packages} | {"torch"}
    packages += [package for _, package in conda if package and package.name in names]
    a_gpu_has_room = evidence.report is not None and evidence.report.convolved_on_gpu
    memory = () if a_gpu_has_room else runtime.get("memory", ())
    known = evidence.torch.version or not folders
    return replace(
        evidence,
        python=facts["python"],
        torch=evidence.torch if known else installed.torch_on_disk(folders[0]),
        packages=tuple(packages),
        messages={**find_messages(plain_lines("\n".join(errors.values()))), **evidence.messages},
        libraries=tuple(dict.fromkeys((*evidence.libraries, *runtime.get("libraries", ())))),
        memory=tuple((used, total) for used, total in memory),
        environment=environment,
    )


def _locked(record: Record) -> tuple[Pin, ...]:
    """A damaged lock says nothing about drift."""
    if not fits(record.lock, {"torch": [_LOCKED], "project": [_LOCKED]}):
        return ()
    pins = tuple(
        Pin(e["name"], e["version"], e.get("url", ""), bool(e.get("editable")))
        for e in (*record.lock["torch"], *record.lock["project"])
    )
    return pins if all(pin.url or version_of(pin.version) for pin in pins) else ()


def _kind(prefix: Path, is_venv: bool) -> Literal["venv", "conda", "system"]:
    """conda's base environment runs conda itself, so it counts as the system's."""
    if is_venv:
        return "venv"
    base = (prefix / "condabin").is_dir()
    return "conda" if (prefix / "conda-meta").is_dir() and not base else "system"


def _collect(job: ProbeJob, modules: Sequence[str] = ()) -> tuple[dict[str, Any], process.Result]:
    result = process.run(
        [job.python, _COLLECTOR, *modules], env=job.variables, timeout=job.time_limit
    )
    facts: dict[str, Any] = {"failures": {}}
    for line in result.stdout.splitlines():
        if line.startswith(MARK):
            # A crash cuts a line short, and a library's own output can land inside one.
            with contextlib.suppress(ValueError):
                facts |= shaped_json(line.removeprefix(MARK), _RUNTIME_FACTS)
            if failed := facts.pop("failed", None):
                facts["failures"][failed[0]] = failed[1]
    return facts, result
