"""What an environment remembers of how it was made. docs/environments.md gives the format."""

import json
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from envbuilder import __version__
from envbuilder.environment.fingerprints import digest
from envbuilder.lockfile.model import Lock, Pin
from envbuilder.machine.file import machine_from_json
from envbuilder.machine.model import Machine
from envbuilder.plan.document import PlanDocument
from envbuilder.project.model import Smoke
from envbuilder.util.containment import Root
from envbuilder.util.errors import InputError, redact
from envbuilder.util.files import check_format, read_json
from envbuilder.util.shapes import SYSTEM_TEXT, VARIABLE_NAME, Either, Table, shaped
from envbuilder.verify.report import ReportDocument

FOLDER = ".envbuild"
FORMAT = 1
_REMEDY = "Build the environment again with `envbuild create`."
_VARIABLES = Table(VARIABLE_NAME, SYSTEM_TEXT)
_SHAPE = {
    "schema": int,
    "plan": {"machines": [dict], "torch": {"variant": str}, "variables": _VARIABLES},
    "described": bool,
    "lock": dict,
    "smoke": Either(None, {"name": SYSTEM_TEXT, "code": SYSTEM_TEXT, "variables": _VARIABLES}),
    "source": Either(None, SYSTEM_TEXT),
    "modules": [SYSTEM_TEXT],
    "report": dict,
    "fingerprints?": dict,
}


class DamagedRecordError(InputError):
    pass


@dataclass(frozen=True)
class Fingerprints:
    request: str = ""
    first_choice: str = ""
    """The planner's at the time, which may have given way to another build."""
    packages: dict[str, str] = field(default_factory=dict)
    """As they were installed."""
    check: str = ""
    """Of the machine, the GPUs and the packages that the report is about."""


@dataclass(frozen=True)
class Record:
    plan: PlanDocument
    lock: dict[str, Any]
    report: ReportDocument
    machines: tuple[Machine, ...] = ()
    """Those that it was built for, when they were described and not detected."""
    smoke: Smoke | None = None
    source: Path | None = None
    modules: tuple[str, ...] = ()
    """Those of the extensions that were built."""
    verified_at: str = ""
    fingerprints: Fingerprints = field(default_factory=Fingerprints)

    def verified(self, report: ReportDocument, check: str) -> "Record":
        now = datetime.now(timezone.utc).isoformat(timespec="seconds")
        fingerprints = replace(self.fingerprints, check=check)
        return replace(self, report=report, verified_at=now, fingerprints=fingerprints)


def record_path(prefix: Path) -> Path:
    return prefix / FOLDER / "record.json"


def constraints_path(prefix: Path) -> Path:
    """Return the guard's file. Without it, pip and uv refuse to install anything."""
    return prefix / FOLDER / "constraints.txt"


def lock_to_json(lock: Lock) -> dict[str, Any]:
    def entry(pin: Pin) -> dict[str, Any]:
        where = {"url": redact(pin.url), "editable": pin.editable} if pin.url else {}
        return {"name": pin.name, "version": pin.version, "sha256": list(pin.hashes), **where}

    conda = lock.conda.packages if lock.conda else ()
    return {
        "platform": lock.platform,
        "python": lock.python,
        "torch": list(map(entry, lock.torch)),
        "project": list(map(entry, lock.project)),
        "conda": [{"name": p.name, "version": p.version, "md5": p.md5} for p in conda],
    }


def write_record(prefix: Path, record: Record) -> None:
    smoke = record.smoke
    document = {
        "schema": FORMAT,
        "envbuild": __version__,
        "plan": record.plan,
        "described": bool(record.machines),
        "lock": record.lock,
        "smoke": smoke and {**vars(smoke), "variables": dict(smoke.variables)},
        "source": record.source and str(record.source),
        "modules": list(record.modules),
        "report": record.report,
        "verified_at": record.verified_at,
        "fingerprints": vars(record.fingerprints),
    }
    document["digest"] = digest(document)
    Root(prefix).write_text(record_path(prefix), json.dumps(document, indent=2) + "\n")


def read_record(prefix: Path) -> Record | None:
    path = record_path(prefix)
    if not path.exists():
        return None
    try:
        document = read_json(path, _REMEDY)
    except InputError as error:
        raise DamagedRecordError(error.message, _REMEDY) from error
    if type(document.get("schema")) is int:
        check_format(path, document["schema"], FORMAT, _REMEDY)
    try:
        return _from_json(shaped(document, _SHAPE))
    except ValueError as error:
        raise DamagedRecordError(f"{path} is damaged: {error}.", _REMEDY) from error


def _from_json(document: dict[str, Any]) -> Record:
    plan, smoke = document["plan"], document["smoke"]
    # A record that was edited or damaged vouches for nothing.
    untouched = document.pop("digest", None) == digest(document)
    fingerprints = document.get("fingerprints", {}) if untouched else {}
    described = plan["machines"] if document["described"] else ()
    return Record(
        plan=plan,
        lock=document["lock"],
        report=document["report"],
        machines=tuple(machine_from_json(machine, "the record") for machine in described),
        smoke=smoke and Smoke(smoke["name"], smoke["code"], smoke["variables"]),
        source=Path(document["source"]) if document["source"] else None,
        modules=tuple(document["modules"]),
        verified_at=str(document.get("verified_at", "")),
        fingerprints=Fingerprints(
            **{name: fingerprints[name] for name in vars(Fingerprints()) if name in fingerprints}
        ),
    )
