"""Check, without a GPU, that torch, cuDNN and cuBLAS hold code for the image's GPUs."""

from __future__ import annotations

import json
import re
import runpy
from pathlib import Path
from typing import Any, Iterator

HERE = Path(__file__).resolve().parent


def inspect(report: dict[str, Any]) -> None:
    """Add to the report of a probe that passed on the CPU."""
    checks = [
        {"name": name, "device": target, "status": "passed" if passed else "failed", "detail": text}
        for name, target, passed, text in judge(Path(report["facts"]["site_packages"]))
    ]
    report["checks"] += [dict(check, problem=None) for check in checks]
    report["verdict"] = "failed" if any(c["status"] == "failed" for c in checks) else "inspected"


def judge(site: Path) -> Iterator[tuple[str, str, bool, str]]:
    settings = json.loads((HERE / "settings.json").read_bytes())
    code = runpy.run_path(str(HERE / "gpucode.py"))
    paths = sorted(path for top in ("torch", "nvidia") for path in site.glob(f"{top}/**/*.so*"))
    for part, pattern in settings["libraries"].items():
        name, served = f"{part} code", {}
        for path in (path for path in paths if re.match(pattern, path.name)):
            try:
                counts = code["count_code"](path)
                if counts:
                    served[path.name] = code["served_targets"](counts)
            except code["DamagedLibraryError"] as error:
                yield name, "gpu", False, f"{path} is damaged: {error}"
        # An old torch has cuDNN and cuBLAS linked in, and their code is counted with its own.
        for target in settings["targets"] if served or part == "torch" else ():
            gpu = code["Capability"].parse(target)
            lacking = [f for f in served if not any(code["runs_on"](t, gpu) for t in served[f])]
            if lacking or not served:
                yield name, target, False, f"{', '.join(lacking) or part} has no code for {target}"
            else:
                yield name, target, True, ", ".join(served)
