"""Check, without a GPU, that torch, cuDNN and cuBLAS hold code for the image's GPUs."""

from __future__ import annotations

import json
import re
import runpy
from pathlib import Path
from typing import Any, Iterator

HERE = Path(__file__).resolve().parent


def inspect(report: dict[str, Any]) -> None:
    """Add the checks to the report of a probe that passed on the CPU, and renew its verdict."""
    probe = runpy.run_path(str(HERE.parent / "check" / "probe.py"))
    for name, target, passed, detail in judge(Path(report["facts"]["site_packages"])):
        check = {"name": name, "id": probe["INSPECTION"], "device": target}
        status = "passed" if passed else "failed"
        report["checks"].append(dict(check, status=status, detail=detail, problem=None))
    report["verdict"] = probe["verdict_of"](report["checks"])


def judge(site: Path) -> Iterator[tuple[str, str, bool, str]]:
    """Yield each check's name and GPU target, whether it passed, and its detail."""
    settings = json.loads((HERE / "settings.json").read_bytes())
    code = runpy.run_path(str(HERE / "gpucode.py"))
    paths = sorted(path for top in ("torch", "nvidia") for path in site.glob(f"{top}/**/*.so*"))
    for part, pattern in settings["libraries"].items():
        name, served = f"{part} code", {}
        for path in paths:
            if not re.match(pattern, path.name):
                continue
            try:
                counts = code["count_code"](path)
                if counts:
                    served[path.name] = code["served_targets"](counts)
            except code["DamagedLibraryError"] as error:
                yield name, "gpu", False, f"{path} is damaged: {error}"
        # An old torch has cuDNN and cuBLAS linked in, and their code is counted with its own.
        if not served and part != "torch":
            continue
        for target in settings["targets"]:
            gpu = code["Capability"].parse(target)
            lacking = []
            for file, targets in served.items():
                if not any(code["runs_on"](built, gpu) for built in targets):
                    lacking.append(file)
            if lacking or not served:
                yield name, target, False, f"{', '.join(lacking) or part} has no code for {target}"
            else:
                yield name, target, True, ", ".join(served)
