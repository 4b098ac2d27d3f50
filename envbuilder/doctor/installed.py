"""What an environment's files say is installed. Nothing is imported."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from envbuilder.doctor.evidence import CondaRecord, Package, Torch, version_of
from envbuilder.doctor.listings import package, variant_in
from envbuilder.lockfile.model import Pin
from envbuilder.util.shapes import shaped_json

CUDA_LIBRARY = re.compile(r"lib(cudnn|cublas|nvJitLink|nccl|cusparse|cusolver|cufft)\w*\.so\.\d+")
_COMPILED = re.compile(r"\.(cpython-[^.]+\.so|abi3\.so|pyd)$|^_C\w*\.so$")
_UNREADABLE = (OSError, ValueError, KeyError, TypeError, AttributeError)


def distributions(path: Sequence[Path]) -> Iterator[tuple[Package, metadata.Distribution]]:
    """In the order of the import path."""
    for folder in dict.fromkeys(entry.resolve() for entry in path):
        for distribution in metadata.distributions(path=[str(folder)]):
            try:
                found = _package(distribution)
            except _UNREADABLE:  # What an interrupted installation leaves.
                continue
            if found:
                yield replace(found, folder=folder), distribution


def _package(distribution: metadata.Distribution) -> Package | None:
    installer = (distribution.read_text("INSTALLER") or "").strip()
    fields = distribution.metadata
    by_pip = installer not in ("", "conda")
    found = package(
        fields.get_all("Name", [""])[0],
        fields.get_all("Version", [""])[0],
        "pip" if by_pip else "conda" if installer else "",
    )
    if not found:
        return None
    source = _source(distribution, found.name) if by_pip else ""
    return replace(found, requires=tuple(_requirements(distribution)), source=source)


def _requirements(distribution: metadata.Distribution) -> Iterator[Requirement]:
    for line in distribution.requires or ():
        try:
            requirement = Requirement(line)
            requirement.specifier.is_unsatisfiable()  # Reads the numbers, which parsing does not.
        except ValueError:
            continue
        yield requirement


def _source(distribution: metadata.Distribution, name: str) -> str:
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    if not origin:
        return ""
    if origin.get("dir_info", {}).get("editable"):
        return f"-e {origin['url']}"
    vcs = origin.get("vcs_info")
    url = f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}" if vcs else origin["url"]
    return Pin(name, url=url).line()


def compiled_modules(distribution: metadata.Distribution) -> list[str]:
    """The top-level modules that hold compiled code."""
    paths = (
        line.partition(",")[0] for line in (distribution.read_text("RECORD") or "").split("\n")
    )
    tops = (re.split("[/.]", path)[0] for path in paths if _COMPILED.search(Path(path).name))
    return [name for name in dict.fromkeys(tops) if name.isidentifier()]


def conda_records(prefix: Path) -> Iterator[tuple[CondaRecord, Package | None]]:
    """Each record and, where conda's version is one that pip could have, the same as a package."""
    for file in sorted(prefix.glob("conda-meta/*.json")):
        try:
            entry = shaped_json(file.read_bytes(), {"name": str, "version": str, "build?": str})
            depends = frozenset(re.split(r"[ <>=!]", spec)[0] for spec in entry.get("depends", ()))
            record = CondaRecord(entry["name"], entry["version"], depends)
            yield record, package(record.name, record.version, "conda", entry.get("build", ""))
        except _UNREADABLE:
            continue


def torch_on_disk(folder: Path) -> Torch:
    """From `torch/version.py`, for a torch that cannot be imported."""
    try:
        text = (folder / "torch" / "version.py").read_text(encoding="utf-8", errors="replace")
    except OSError:
        return Torch()
    values = dict(re.findall(r"(?m)^(\w+)(?::[^=\n]+)? = ['\"]?([^'\"\n]+)", text))
    version = version_of(values.get("__version__", ""))
    built = f"cuda{values.get('cuda')} rocm{values.get('hip')}"
    return Torch(version, variant_in(f"{version and version.local} {built}"))


def bundled_libraries(folder: Path) -> dict[str, Path]:
    """The CUDA libraries in the wheels beside a torch."""
    files = (*folder.glob("nvidia/*/lib/*"), *folder.glob("torch/lib/*"))
    return {file.name: file for file in files if CUDA_LIBRARY.fullmatch(file.name)}


def library_folders(variables: Mapping[str, str]) -> list[Path]:
    return [Path(entry) for entry in variables.get("LD_LIBRARY_PATH", "").split(":") if entry]


def rival_libraries(bundled: Mapping[str, Path], variables: Mapping[str, str]) -> Iterator[Path]:
    """For each bundled library, the file that the library path puts before it."""
    for name, own in sorted(bundled.items()):
        files = (folder / name for folder in library_folders(variables))
        first = next((file for file in files if os.path.isfile(file)), None)  # noqa: PTH113 - never raises
        if first and first.resolve() != own.resolve():
            yield first
