"""A lock folder's manifest: what it was made from, and what it runs on. See docs/locks.md."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

from envbuilder.catalog.catalog import Catalog
from envbuilder.catalog.model import Build
from envbuilder.catalog.store import build_row, parse_build
from envbuilder.lockfile.model import RelaxedPin
from envbuilder.lockfile.targets import target_name
from envbuilder.machine.model import Gpu, Machine
from envbuilder.plan import rules
from envbuilder.util.errors import InputError
from envbuilder.util.files import check_format, read_json

FORMAT = 1
NAME = "manifest.json"
FILES = ("torch.txt", "project.txt", "sources.txt", "extensions.txt", "conda-lock.yml")
"""Those that a lock may have beside its manifest."""
_REMEDY = "Restore it from version control, or remove the folder and run `envbuild lock`."


@dataclass(frozen=True)
class Manifest:
    inputs: str
    build: Build
    python: str
    os_version: str
    backend: str
    as_of: date | None = None
    targets: tuple[str, ...] = ()
    """The names of the targets, or the descriptions of the machines, that it was made for."""
    torch_pages: tuple[str, ...] = ()
    """The packages that come from PyTorch's index."""
    conda_specs: tuple[str, ...] = ()
    relaxed: tuple[RelaxedPin, ...] = ()
    files: Mapping[str, str] = field(default_factory=dict)

    @property
    def slug(self) -> str:
        build, conda = self.build, "-conda" if self.backend == "conda" else ""
        return f"{build.platform}-torch{build.torch}-{build.variant}-py{self.python}{conda}"


def digest(text: str) -> str:
    return f"sha256:{hashlib.sha256(text.encode(errors='backslashreplace')).hexdigest()}"


def manifest_text(manifest: Manifest, catalog: Catalog) -> str:
    build = manifest.build
    relaxed = [{"name": p.name, "from": p.asked, "to": p.locked} for p in manifest.relaxed]
    document = {
        "schema": FORMAT,
        "inputs": manifest.inputs,
        "platform": build.platform,
        "python": manifest.python,
        "backend": manifest.backend,
        "as_of": manifest.as_of and manifest.as_of.isoformat(),
        "torch": {
            "version": str(build.torch),
            "variant": build.variant,
            "index": "pypi" if build.on_pypi else "pytorch",
            "pages": list(manifest.torch_pages),
        },
        "targets": sorted(manifest.targets),
        "runs_on": {
            "os_version": manifest.os_version or None,
            "driver": _driver_floor(build, catalog),
            "gpus": _gpus_served(build, catalog),
        },
        "conda_specs": list(manifest.conda_specs),
        **({"relaxed": relaxed} if relaxed else {}),
        "files": dict(sorted(manifest.files.items())),
        # Lets an envbuild whose catalog lacks this build judge it all the same.
        "build": {**build_row(build), "sources": ""},
    }
    return json.dumps(document, indent=2) + "\n"


def read_manifest(folder: Path) -> Manifest:
    path = folder / NAME
    if not path.is_file():
        raise InputError(f"{folder} is not a lock: it has no {NAME}.", "Name one lock's folder.")
    document = read_json(path, _REMEDY)
    check_format(path, document.get("schema"), FORMAT, _REMEDY)
    try:
        return _from_json(document)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        fault = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged: {fault}.", _REMEDY) from error


def _from_json(document: dict[str, Any]) -> Manifest:
    def checked(value: Any, pattern: str) -> str:
        if not re.fullmatch(pattern, value, re.ASCII):
            raise ValueError(f"{value!r} is out of place")
        return str(value)

    build = parse_build(document["build"])
    system = r"\d+\.\d+" if not build.platform.startswith("windows") else ""
    return Manifest(
        inputs=checked(document["inputs"], r"sha256:\w+"),
        build=build,
        python=checked(document["python"], r"3\.\d\d?"),
        os_version=checked(document["runs_on"]["os_version"] or "", system),
        backend=checked(document["backend"], "venv|conda"),
        as_of=date.fromisoformat(document["as_of"]) if document["as_of"] else None,
        targets=tuple(dict.fromkeys(target_name(str(name)) for name in document["targets"])),
        torch_pages=tuple(checked(name, r"[\w-]+") for name in document["torch"]["pages"]),
        conda_specs=tuple(map(str, document["conda_specs"])),
        relaxed=tuple(
            RelaxedPin(str(pin["name"]), str(pin["from"]), checked(pin["to"], r"[\w.+!-]+"))
            for pin in document.get("relaxed", ())
        ),
        files={checked(name, r"\w[\w.-]*"): str(sha) for name, sha in document["files"].items()},
    )


def _driver_floor(build: Build, catalog: Catalog) -> str | None:
    cuda = build.accelerator == "cuda"
    return catalog.driver_floor(build.toolkit, build.platform) if cuda else None


def _gpus_served(build: Build, catalog: Catalog) -> list[str]:
    """Compute capabilities or gfx targets."""
    if build.accelerator != "cuda":
        return list(build.targets)
    machine = Machine(build.platform)
    return [
        str(capability)
        for capability in catalog.architectures
        if not any(
            rule(build, machine, Gpu("", "nvidia", capability), catalog) for rule in rules.GPU_RULES
        )
    ]
