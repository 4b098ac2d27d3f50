"""Fetching a large Python tool on first use, into a venv of its own in the cache.

`data/NAME.txt` pins the tool and all that it needs.
"""

import hashlib
import importlib.metadata
import importlib.util
import re
import sys
from pathlib import Path

from packaging.version import Version

from envbuilder.config.settings import Settings, for_shared_tools
from envbuilder.tools.fetching import fetching, is_fetched
from envbuilder.tools.pip import pip_variables, venv_python
from envbuilder.tools.uv import run_uv
from envbuilder.util import hints, process
from envbuilder.util.errors import InstallError
from envbuilder.util.progress import Progress

PINS = Path(__file__).with_name("data")
_IN_ADVANCE = "install envbuild with its extra, `envbuilder[conda]`, which includes it."


def python_with(name: str, settings: Settings, progress: Progress) -> Path:
    """Return a Python that has the tool: envbuild's own, or else one that is set up once."""
    if _is_installed(name):
        return Path(sys.executable)
    identity = f"{Path(sys.executable).resolve()} {sys.version} {_pins(name).read_text('utf-8')}"
    digest = hashlib.sha256(identity.encode(errors="surrogateescape")).hexdigest()[:12]
    folder = settings.cache_dir / "tools" / f"{name}-{digest}"
    if not is_fetched(folder, venv_python(folder)):
        _fetch(name, folder, settings, progress)
    return venv_python(folder)


def pinned_version(name: str) -> Version:
    """Return the version of the tool that is fetched."""
    (version,) = re.findall(rf"(?m)^{re.escape(name)}==(\S+)", _pins(name).read_text("utf-8"))
    return Version(version)


def _pins(name: str) -> Path:
    return PINS / f"{name}.txt"


def _is_installed(name: str) -> bool:
    try:
        return Version(importlib.metadata.version(name)) >= pinned_version(name)
    except importlib.metadata.PackageNotFoundError:
        return False


def _fetch(name: str, folder: Path, settings: Settings, progress: Progress) -> None:
    if settings.offline:
        raise InstallError(
            f"This needs {name}, which has not been fetched yet.",
            f"Run it once without --offline, or {_IN_ADVANCE}",
        )
    settings = for_shared_tools(settings)
    what = f"{name} {pinned_version(name)}"
    with fetching(what, folder, settings, progress, venv_python(folder)) as is_needed:
        if not is_needed:
            return
        result = _install(_pins(name), folder, settings)
        if not result.ok:
            raise InstallError(
                f"{name} could not be fetched from {settings.index_url or 'PyPI'}:\n"
                f"{result.tail(8)}",
                hints.for_disk(result.stderr)
                or hints.for_network(result.stderr)
                or f"Name an index that has it with --index-url, or {_IN_ADVANCE}",
            )


def _install(pins: Path, folder: Path, settings: Settings) -> process.Result:
    """Make the venv and install the pins. Return the result of the last step that ran."""
    python, uses_pip = venv_python(folder), settings.installer == "pip"
    # Debian's Python comes without ensurepip, and sometimes with a pip of its own.
    seeded = uses_pip and importlib.util.find_spec("ensurepip") is not None
    options = [] if seeded else ["--without-pip"]
    result = process.run([sys.executable, "-I", "-m", "venv", *options, folder])
    if not result.ok:
        return result
    if uses_pip:
        pip = [python if seeded else sys.executable, "-m", "pip"]
        target = [] if seeded else [f"--python={python}"]
        install = ["install", "--no-cache-dir", f"--requirement={pins}"]
        return process.run([*pip, *target, *install], env=pip_variables(settings), cwd=folder)
    # Without uv's cache no file has a second link, so `cache prune` can free the tool.
    install = ["pip", "install", "--no-cache", f"--python={python}", "--requirement", pins.name]
    scratch = {"TMPDIR": str(settings.scratch())}
    return run_uv(install, settings, variables=scratch, cwd=pins.parent)
