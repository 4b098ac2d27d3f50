"""Which environment a command means, and where a new one may go."""

import os
import shutil
import sys
from pathlib import Path

from envbuilder.environment.environment import Environment
from envbuilder.environment.record import FOLDER
from envbuilder.util.errors import InputError


def open_environment(path: Path | None) -> Environment:
    """Return the environment at a folder or a Python, after undoing what a killed run left."""
    candidates = _candidates(path or default_environment())
    for environment in candidates:
        environment.recover()  # A killed run may have moved the very Python that was named.
        if environment.find_python():
            return environment
    raise (candidates[-1] if candidates[-1].prefix.is_dir() else candidates[0]).missing_python()


def _candidates(path: Path) -> list[Environment]:
    if not path.exists() and len(path.parts) == 1 and (program := shutil.which(str(path))):
        path = Path(program)
    path = path.absolute()
    if path.is_dir():
        return [Environment(path), Environment(path / ".venv")]
    if path.parent.name in ("bin", "Scripts"):
        return [Environment(path.parents[1], python=path)]
    return [Environment(path.parent, python=path) if path.exists() else Environment(path)]


def default_environment() -> Path:
    """Return the active environment, or else the one in the current folder."""
    here = Path.cwd()
    if active := os.environ.get("VIRTUAL_ENV"):
        return Path(active)
    if (here / ".venv").is_dir():
        return here / ".venv"
    ours = [folder.parent for folder in here.glob(f"*/{FOLDER}")]
    if len(ours) == 1:
        return ours[0]
    if active := os.environ.get("CONDA_PREFIX"):
        return Path(active)
    raise InputError(
        "No environment is active, and there is no single one in this folder.",
        "Name one: its folder, or the path of its Python.",
    )


def check_prefix(prefix: Path) -> None:
    """Raise for a place that no environment may have. Its links are resolved already."""
    if any(path.is_symlink() and not path.exists() for path in (prefix, *prefix.parents)):
        raise InputError(f"{prefix} links in a circle.", "Mend the link, or use --prefix.")
    if prefix.exists() and not prefix.is_dir():
        raise InputError(f"{prefix} is a file.", "Name a new or empty folder with --prefix.")
    if prefix == Path(os.path.expanduser("~")).resolve():  # noqa: PTH111 - there may be no home
        raise InputError(f"{prefix} is your home folder.", "Name a new folder in it with --prefix.")
    if any(Path(own).resolve().is_relative_to(prefix) for own in (sys.prefix, sys.base_prefix)):
        raise InputError(f"envbuild itself runs from {prefix}.", "Name another with --prefix.")
    if os.pathsep in str(prefix):
        raise InputError(
            f"{prefix} cannot go on the PATH, because of its {os.pathsep!r}.",
            "Name another with --prefix.",
        )
    if os.fsencode(prefix).decode(errors="ignore").encode() != os.fsencode(prefix):
        raise InputError(
            f"The name {prefix} is not in UTF-8, which the installers need.",
            "Name another with --prefix.",
        )
