"""Telling what envbuild put into an environment from what its user has put there since.

A file is envbuild's if a package that it installed lists the file, and it has not been modified
after the build. The build ended when its lock was saved.
"""

import contextlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from envbuilder.environment.record import FOLDER, read_record
from envbuilder.install.installed import (
    SITE_PACKAGES,
    Distribution,
    read_distributions,
    site_folders,
)
from envbuilder.lockfile.manifest import FILES, NAME
from envbuilder.util.errors import InputError

# What makes up an empty environment and its guard, which no package lists.
_FRAME = (
    *("pyvenv.cfg", "pip.conf", "pip.ini", "lib64", ".gitignore", "CACHEDIR.TAG"),
    *("bin/python", "bin/python3", "bin/python3.?", "bin/python3.??", "bin/?thon"),
    *("Scripts/python.exe", "Scripts/pythonw.exe"),
    *(
        f"{scripts}/{name}"
        for scripts in ("bin", "Scripts")
        for name in ("activate", "[Aa]ctivate.*", "activate_this.py", "deactivate.bat", "pydoc.bat")
    ),
    *(f"{SITE_PACKAGES}/_virtualenv.*", "etc/conda/*activate.d/envbuild.*"),
    *(f"{FOLDER}/constraints.txt", f"{FOLDER}/lock/*"),
)
# The tools go on writing to these.
_BOOKKEEPING = (".lock", f"{FOLDER}/record.json", "conda-meta/history", "conda-meta/created_at")


@dataclass
class UserFiles:
    """Paths are relative to the environment. A folder stands for everything in it."""

    kept: list[Path] = field(default_factory=list)
    """They can have the same place in a new environment."""
    displaced: list[Path] = field(default_factory=list)
    """They cannot: edits to envbuild's files, and whatever changes what Python imports."""
    packages: list[Distribution] = field(default_factory=list)
    """Those that were installed by hand."""
    package_files: list[Path] = field(default_factory=list)


def find_user_files(prefix: Path, entries: Iterable[str]) -> UserFiles:
    """Find what is the user's in these top-level entries of the environment."""
    finder = _Finder(prefix.absolute())
    for name in sorted(entries):
        finder.visit(f"{prefix.absolute()}{os.sep}{name}")
    return finder.found


class _Finder:
    """Paths are text here, since pathlib is slow for 30,000 files."""

    def __init__(self, prefix: Path) -> None:
        self.found = UserFiles()
        self._prefix = prefix
        self._installed: dict[str, float] = {}  # With the time after which a change is an edit.
        self._by_hand: set[str] = set()
        self._read_listings()
        self._shared_folders = _parents(self._installed)
        self._folders_by_hand = _parents(self._by_hand)
        places = (*site_folders(prefix), prefix / "conda-meta")
        self._package_places = tuple(f"{place}{os.sep}" for place in places)

    def visit(self, path: str) -> None:
        """Sort the path, or what is in it, into `found`."""
        among_packages = path.startswith(self._package_places)
        is_mixed = path in self._shared_folders or (
            path in self._folders_by_hand and not among_packages
        )
        if path.endswith(f"{os.sep}__pycache__"):
            return
        if is_mixed and (names := _names_in(path)) is not None:
            for name in names:
                self.visit(f"{path}{os.sep}{name}")
        elif path in self._by_hand or path in self._folders_by_hand:
            self._add(self.found.package_files, path)
        elif path in self._installed:
            if _modified(path) > self._installed[path]:
                self._add(self.found.displaced, path)
        elif not among_packages:
            self._add(self.found.kept, path)
        elif not _is_only_bytecode(path):
            self._add(self.found.displaced, path)

    def _add(self, paths: list[Path], path: str) -> None:
        paths.append(Path(path).relative_to(self._prefix))

    def _read_listings(self) -> None:
        prefix = self._prefix
        built_at = max(_modified(prefix / FOLDER / "lock" / name) for name in (NAME, *FILES))
        for pattern in _FRAME:
            self._installed |= {str(path): built_at for path in prefix.glob(pattern)}
        recorded = _recorded_packages(prefix)
        for package in read_distributions(prefix):
            paths = [str(package.listing), *(file.path for file in package.files)]
            installed_at = _modified(package.listing)
            if installed_at <= built_at or _is_reinstalled(package, recorded):
                self._installed |= dict.fromkeys(paths, max(built_at, installed_at))
            else:
                self.found.packages.append(package)
                self._by_hand.update(paths)
        self._installed |= {str(prefix / name): float("inf") for name in _BOOKKEEPING}


def _recorded_packages(prefix: Path) -> set[str]:
    with contextlib.suppress(InputError):
        if record := read_record(prefix):
            return set(record.fingerprints.packages)
    return set()


def _is_reinstalled(package: Distribution, recorded: set[str]) -> bool:
    """Return whether it is the very release that envbuild installed, from an index again."""
    if package.kind == "conda":
        return package.listing.stem in recorded
    info = package.listing.parent
    return info.stem in recorded and not (info / "direct_url.json").exists()


def _parents(paths: Iterable[str]) -> set[str]:
    folders: set[str] = set()
    for path in paths:
        while (path := path.rpartition(os.sep)[0]) and path not in folders:
            folders.add(path)
    return folders


def _names_in(path: str) -> list[str] | None:
    """Return None for a link, a file, or a folder that cannot be read."""
    try:
        return None if Path(path).is_symlink() else sorted(p.name for p in Path(path).iterdir())
    except OSError:
        return None


def _is_only_bytecode(path: str) -> bool:
    """Return whether it is a folder such as uninstalling leaves."""
    if _names_in(path) is None:
        return False
    return all(name.endswith(".pyc") for _, _, names in os.walk(path) for name in names)


def _modified(path: Path | str) -> int:
    try:
        return os.lstat(path).st_mtime_ns
    except OSError:
        return 0
