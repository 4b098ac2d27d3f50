"""The machine file: what `detect --json` writes and `--machine` reads."""

import re
from pathlib import Path
from typing import Any, TypeVar

from envbuilder.gpucode import Capability
from envbuilder.machine.model import Access, Gpu, Machine
from envbuilder.util.errors import InputError
from envbuilder.util.files import check_format, read_json
from envbuilder.util.shapes import DOTTED

FORMAT = 1
HAND_WRITTEN = "file"
"""The source of a GPU whose entry states none."""
_REMEDY = "Make the file on that machine with `envbuild detect --json > FILE`."
_KINDS: dict[type, str] = {
    str: "text in quotes",
    int: "a whole number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}
_Value = TypeVar("_Value")


def machine_to_json(machine: Machine) -> dict[str, Any]:
    return {
        "schema": FORMAT,
        "platform": machine.platform,
        "glibc": machine.glibc,
        "musl": machine.musl,
        "macos": machine.macos,
        "driver": machine.driver,
        "driver_cuda": machine.driver_cuda,
        "gpus": [
            {
                "name": gpu.name,
                "vendor": gpu.vendor,
                "compute_capability": str(gpu.capability) if gpu.capability else None,
                "gfx": gpu.gfx,
                "memory_mib": gpu.memory_mib,
                "integrated": gpu.integrated,
                "visible": gpu.visible,
                "mig": gpu.mig,
                "source": gpu.source,
            }
            for gpu in machine.gpus
        ],
        "access": machine.access.value,
        "problems": list(machine.problems),
        "sources": dict(machine.sources),
    }


def read_machine(path: Path) -> Machine:
    document = read_json(path, _REMEDY)
    check_format(path, document.get("schema"), FORMAT, _REMEDY)
    try:
        return machine_from_json(document, label=path.name)
    except ValueError as error:
        raise InputError(f"{path} is not a machine file: {error}.", _REMEDY) from error


def machine_from_json(document: dict[str, Any], label: str) -> Machine:
    platform = _text(document, "platform", r"\w+-\w+")
    if not platform or not isinstance(document.get("gpus"), list):
        raise ValueError("it needs `platform` and `gpus`")
    sources = _get(document, "sources", dict[str, object]())
    return Machine(
        platform=platform,
        glibc=_text(document, "glibc", DOTTED.pattern),
        musl=_get(document, "musl", False),
        macos=_text(document, "macos", DOTTED.pattern),
        driver=_text(document, "driver", DOTTED.pattern),
        driver_cuda=_text(document, "driver_cuda", DOTTED.pattern),
        gpus=tuple(map(_gpu, document["gpus"])),
        access=Access(_text(document, "access", "|".join(a.value for a in Access)) or "ready"),
        problems=tuple(map(str, _get(document, "problems", list[object]()))),
        sources={fact: str(source) for fact, source in sources.items()},
        label=label,
    )


def _gpu(entry: object) -> Gpu:
    if not isinstance(entry, dict):
        raise ValueError("each of `gpus` must be an object")
    vendor = _text(entry, "vendor", "nvidia|amd|apple|intel")
    if not vendor:
        raise ValueError("a GPU has no `vendor`")
    target = entry.get("compute_capability")
    # As a number, 8.6 still means one thing. Versions do not: 2.30 would read as 2.3.
    target = str(target) if type(target) is float else _get(entry, "compute_capability", "")
    target = target.strip().lower()
    if target.startswith("gfx"):
        entry, target = {**entry, "gfx": target}, ""
    return Gpu(
        name=_get(entry, "name", "GPU"),
        vendor=vendor,
        capability=Capability.parse(target) if target else None,
        gfx=_text(entry, "gfx", r"gfx\w+"),
        memory_mib=_get(entry, "memory_mib", 0) or None,
        integrated=_get(entry, "integrated", False),
        visible=_get(entry, "visible", True),
        mig=_get(entry, "mig", False),
        source=_get(entry, "source", HAND_WRITTEN),
    )


def _get(entry: dict[str, Any], key: str, default: _Value) -> _Value:
    value = entry.get(key)
    if value is None:
        return default
    if type(value) is not type(default):
        raise ValueError(f"`{key}` is {value!r}, and must be {_KINDS[type(default)]}")
    return value


def _text(entry: dict[str, Any], key: str, pattern: str) -> str | None:
    value = _get(entry, key, "").strip().lower()
    if value and not re.fullmatch(pattern, value, re.ASCII):
        raise ValueError(f"`{key}` cannot be {value!r}")
    return value or None
