"""An environment's folder, changed so that a failure at any point leaves what was there.

Neither kind of environment can be moved, so the new one is built at the final path while the old
one waits in a work folder inside it. Writing the new record is the moment of commitment. Every
state before and after can be told from the folder alone, so the next run finishes whatever a
killed one left.
"""

import contextlib
import os
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path

from envbuilder import interrupts
from envbuilder.containment import Root
from envbuilder.errors import EnvbuildError, InputError, InstallError
from envbuilder.install.exclusion import LOCK, exclusive
from envbuilder.install.record import (
    FOLDER,
    DamagedRecordError,
    Record,
    read_record,
    record_path,
    write_record,
)
from envbuilder.install.snapshot import Snapshot
from envbuilder.installed import read_distributions
from envbuilder.work_folder import WorkFolder

_WORK = ".envbuild-work"
_LITTER = (LOCK, _WORK, "lost+found")  # A folder with nothing else counts as empty.
# conda lists a package's files only once it has written them all.
_CONDA = {"ssl", "sbin", "libexec", "var", "compiler_compat", "targets", "nvvm", "DLLs", "Library"}
_STANDARD = {
    *("bin", "Scripts", "lib", "Lib", "lib64", "include", "Include", "share", "etc", "man"),
    *("conda-meta", "pyvenv.cfg", "pip.conf", "pip.ini", ".gitignore", ".lock", "CACHEDIR.TAG"),
    FOLDER,
}


def check_prefix(prefix: Path) -> None:
    """Refuse a folder that envbuild must not build in. Its links are resolved already."""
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
    work = WorkFolder(Root(prefix), _WORK)
    work.check()
    ours = work.is_ours or (Root(prefix).encloses(FOLDER) and record_path(prefix).is_file())
    if not ours and prefix.is_dir() and any(p.name not in _LITTER for p in prefix.iterdir()):
        raise InputError(
            f"{prefix} is not empty, and envbuild did not make it.",
            "Name a new or empty folder with --prefix, or remove this one yourself.",
        )


class Site:
    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix
        self._root = Root(prefix)
        self._work = WorkFolder(self._root, _WORK)
        self._moving = self._work.path / "moving"  # Part of the old environment.
        self._previous = self._work.path / "previous"  # All of it.

    @contextlib.contextmanager
    def building(self) -> Iterator[None]:
        """Empty the folder of its environment. On leaving, it has one with a record, or none."""
        with self._held():
            check_prefix(self.prefix)
            try:
                self._set_aside()
                yield
            finally:
                self._settle()

    def recover(self) -> None:
        """Undo what a killed build or repair left half done, if one did."""
        snapshot = Snapshot(self.prefix)
        is_pending = self._work.is_ours and (self._previous.is_dir() or self._moving.is_dir())
        if is_pending or snapshot.is_pending:
            with self._held():
                pass
        elif (self.prefix / LOCK).exists() or self._work.is_left or snapshot.is_left:
            with contextlib.suppress(InstallError), self._held():  # Mere litter can wait.
                pass

    @property
    def replaces(self) -> bool:
        """Whether there is an earlier environment to go back to."""
        return (self._previous / FOLDER).is_dir()

    def clear(self) -> None:
        """Remove the environment being built."""
        # The installers' lists go last, since they name the rest if this is cut short.
        lists = ("lib", "Lib", "conda-meta")
        for name in sorted(_own_entries(self.prefix), key=lambda name: name in lists):
            self._root.remove(name)

    def update_record(self, old: Record, new: Record) -> None:
        """Unless the environment is being replaced, or has been since `old` was read."""
        with contextlib.suppress(EnvbuildError, OSError), self._held():
            if read_record(self.prefix) == old:
                write_record(self.prefix, new)

    @contextlib.contextmanager
    def _held(self) -> Iterator[None]:
        with exclusive(self.prefix):
            self._settle()
            Snapshot(self.prefix).restore()
            yield

    def _set_aside(self) -> None:
        with contextlib.suppress(DamagedRecordError):  # One from a newer envbuild does stop this.
            read_record(self.prefix)
        self._work.create()
        self._root.make_folder(self._moving)
        # An installer would write through a link, so every link waits too.
        links = {path.name for path in self.prefix.iterdir() if path.is_symlink()}
        for name in _own_entries(self.prefix) | links:
            self._root.move(name, self._moving / name)
        self._root.move(self._moving, self._previous)

    @interrupts.deferred()
    def _settle(self) -> None:
        """Keep the new environment if it has its record. Otherwise put the old one back."""
        if self._work.is_ours and self._previous.is_dir():
            if record_path(self.prefix).exists():
                self._put_links_back()
                self._root.move(self._previous, self._work.path / f"discarded-{uuid.uuid4().hex}")
            else:
                self.clear()
                self._root.move(self._previous, self._moving)
        if self._work.is_ours and self._moving.is_dir():
            for path in self._moving.iterdir():
                self._root.remove(path.name)  # Left by the failed build.
                self._root.move(path, path.name)
        self._work.discard()

    def _put_links_back(self) -> None:
        for path in self._previous.iterdir():
            is_users = path.is_symlink() and path.name not in _STANDARD
            if is_users and not os.path.lexists(self.prefix / path.name):
                self._root.move(path, path.name)


def _own_entries(prefix: Path) -> set[str]:
    """What the environment has at its top, by its installers' own lists. The rest is the user's."""
    names = _STANDARD | _CONDA if (prefix / "conda-meta").is_dir() else set(_STANDARD)
    top = f"{prefix.absolute()}{os.sep}"
    for distribution in read_distributions(prefix):
        files = distribution.files
        names.update(file.path.removeprefix(top).partition(os.sep)[0] for file in files)
    return names & {path.name for path in prefix.iterdir()}
