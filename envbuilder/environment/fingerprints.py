"""Digests that tell, in a fraction of a second, whether an earlier verdict still stands."""

import contextlib
import hashlib
import json
import os
import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from envbuilder import __version__
from envbuilder.install.installed import SITE_PACKAGES
from envbuilder.machine.file import machine_to_json
from envbuilder.machine.model import Gpu, Machine

OTHER_FILES = "other files"
_PYTHON = ("bin/python", "Scripts/python.exe", "pyvenv.cfg")
# These decide which libraries load, and which GPUs they see.
_VARIABLES = ("LD_", "DYLD_", "CUDA_", "HIP_", "ROCR_", "HSA_")


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, default=str).encode()).hexdigest()[:32]


def of_check(
    here: Machine, gpus: Sequence[tuple[Machine, Gpu]], packages: Mapping[str, str]
) -> str:
    """Of what a verdict depends on. A cluster's nodes look alike, so the host's name counts."""
    variables = sorted(item for item in os.environ.items() if item[0].startswith(_VARIABLES))
    wanted = [(machine_to_json(machine), str(gpu)) for machine, gpu in gpus]
    host = machine_to_json(here), platform.node()
    return digest(host, variables, wanted, sorted(packages.items()), __version__)


def of_packages(prefix: Path) -> dict[str, str]:
    """Of the files that each package lists. What none lists counts only by its name."""
    activates = [path.name for path in prefix.glob("bin/activate")]
    found, names = {"Python": digest(of_files(f"{prefix}/", _PYTHON), activates)}, []
    for site in prefix.glob(SITE_PACKAGES):
        names += [path.name for path in site.iterdir() if path.name != "__pycache__"]
        for info in site.glob("*.dist-info"):
            files = re.findall(r"(?m)^([^\n,]+),", _text(info / "RECORD"))
            found[info.stem] = of_files(f"{site}/", files)
    for listing in prefix.glob("conda-meta/*.json"):
        with contextlib.suppress(KeyError, TypeError, ValueError):
            found[listing.stem] = of_files(f"{prefix}/", json.loads(_text(listing))["files"])
    return {**found, OTHER_FILES: digest(sorted(names))}


def of_files(folder: str, names: Iterable[str]) -> str:
    """By size and time, in the whole seconds that an image's layer or an archive keeps."""
    facts: list[object] = []
    for name in names:
        try:
            if not name.endswith(".pyc"):
                status = os.stat(folder + name)  # noqa: PTH116 - pathlib is slow for 30,000 files
                facts += name, status.st_size, int(status.st_mtime)
        except (OSError, ValueError):
            continue
    return digest(facts)


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except (OSError, ValueError):
        return ""
