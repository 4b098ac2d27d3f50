"""Run envbuild, or the project's checks, from a checkout, with nothing installed but Python.

    python3 bootstrap.py envbuild create yolov5
    python3 bootstrap.py nox

Each tool gets a venv of its own in `.bootstrap/`, so the system's Python is never changed.
"""

from __future__ import annotations

import hashlib
import importlib.util
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
TOOLS = {
    "envbuild": ("envbuilder", ["--editable", str(ROOT)]),
    "nox": ("nox", ["nox[uv]>=2025.5"]),
}


def pip_for(python: Path) -> list[str]:
    """Return a pip command for the venv. Debian's Python has no ensurepip, and may have a pip."""
    if importlib.util.find_spec("ensurepip"):
        subprocess.run([python, "-m", "ensurepip"], check=True, stdout=subprocess.DEVNULL)
        return [str(python), "-m", "pip"]
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip", "--python", str(python)]
    sys.exit("This Python has neither ensurepip nor pip. Run `sudo apt-get install python3-venv`.")


def set_up(tool: str) -> Path:
    folder = ROOT / ".bootstrap" / tool
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    inputs = (ROOT / "pyproject.toml").read_bytes() + repr((TOOLS[tool], sys.version)).encode()
    stamp = folder / f"ready-{hashlib.sha256(inputs).hexdigest()[:16]}"
    if not (stamp.exists() and python.exists()):
        print(f"Setting up {tool} in {folder} ...", file=sys.stderr)
        venv.create(folder, clear=True, symlinks=os.name != "nt")
        install = ["install", "--quiet", "--disable-pip-version-check", *TOOLS[tool][1]]
        result = subprocess.run([*pip_for(python), *install], capture_output=True)
        if result.returncode:
            sys.stderr.buffer.write(result.stdout + result.stderr)
            sys.exit(f"{tool} could not be installed. Check the network, and run this again.")
        stamp.touch()
    return python


def main() -> None:
    if sys.version_info < (3, 10):
        sys.exit("envbuild needs Python 3.10 or newer. It can build environments for older ones.")
    if len(sys.argv) < 2 or sys.argv[1] not in TOOLS:
        sys.exit(__doc__)
    tool, *arguments = sys.argv[1:]
    command = [str(set_up(tool)), "-I", "-m", TOOLS[tool][0], *arguments]
    if os.name == "nt":
        sys.exit(subprocess.call(command))
    os.execv(command[0], command)


if __name__ == "__main__":
    main()
