"""An environment's folder, changed so that a failure at any point leaves what was there.

Neither kind of environment can be moved, so the new one is built at the final path while the old
one waits in a work folder inside it. Writing the new record is the moment of commitment; the
user's own files then move over from the old environment. Every state before and after can be told
from the folder alone, so the next run finishes whatever a killed one left.
"""

import contextlib
import itertools
import os
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path

from envbuilder.environment.exclusion import LOCK, exclusive
from envbuilder.environment.handover import Handover
from envbuilder.environment.record import (
    FOLDER,
    DamagedRecordError,
    Record,
    read_record,
    record_path,
    write_record,
)
from envbuilder.environment.snapshot import REPAIR, Snapshot
from envbuilder.environment.user_files import UserFiles, find_user_files
from envbuilder.install.installed import read_distributions
from envbuilder.util import interrupts
from envbuilder.util.containment import Root
from envbuilder.util.errors import EnvbuildError, InputError, InstallError
from envbuilder.util.work_folder import WorkFolder

_SAVED = "envbuild-saved"
_WORK = ".envbuild-work"
_LITTER = (LOCK, _WORK, "lost+found")  # A folder with nothing else counts as empty.
# What an environment may have at its top though no package lists it. conda lists a package's
# files only once it has written them all.
_STANDARD = {
    *("bin", "Scripts", "lib", "Lib", "lib64", "include", "Include", "share", "etc", "man"),
    *("conda-meta", "pyvenv.cfg", "pip.conf", "pip.ini", ".gitignore", ".lock", "CACHEDIR.TAG"),
    *("ssl", "sbin", "libexec", "var", "compiler_compat", "targets", "nvvm", "DLLs", "Library"),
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
        self.saved: Path | None = None
        """Where the last replacement put what it had to remove of the user's."""
        self._root = Root(prefix)
        self._work = WorkFolder(self._root, _WORK)
        self._moving = self._work.path / "moving"  # Part of the old environment.
        self._previous = self._work.path / "previous"  # All of it.
        self._saving = self._work.path / "saving"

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
        """Undo what a killed build or repair of this user's left half done, if one did."""
        snapshot = Snapshot(self.prefix)
        states = (self._previous, self._moving, self._saving)
        if snapshot.is_pending or (self._work.is_ours and any(path.is_dir() for path in states)):
            with self._held():
                pass
        elif (self.prefix / LOCK).exists() or self._work.is_left or snapshot.is_left:
            with contextlib.suppress(InstallError), self._held():  # Mere litter can wait.
                pass

    def free_saved_folder(self) -> Path:
        """Return where the next replacement will put what it must remove of the user's."""
        names = itertools.chain([_SAVED], (f"{_SAVED}-{number}" for number in itertools.count(2)))
        return next(self.prefix / name for name in names if not os.path.lexists(self.prefix / name))

    def foreign_work(self) -> list[Path]:
        """Return the work folders that someone else has left here, which recovery passes over."""
        folders = (self._work, WorkFolder(self._root, REPAIR))
        return [folder.path for folder in folders if folder.is_foreign]

    def user_files(self) -> UserFiles:
        """Return what is the user's among all that a rebuild sets aside."""
        entries = self._entries_to_set_aside() if self.prefix.is_dir() else ()
        return find_user_files(self.prefix, entries)

    @property
    def replaces(self) -> bool:
        """Whether there is an earlier environment to go back to."""
        return (self._previous / FOLDER).is_dir()

    def clear(self) -> None:
        """Remove the environment being built. A folder that a package shares stays the user's."""
        for path in _listed_files(self.prefix):
            is_loose = path.parts[0] not in _STANDARD and self._root.contains(path)
            if is_loose and not (self.prefix / path).is_dir():
                self._root.remove(path)
                for folder in path.parents[:-1]:
                    self._root.remove_if_empty(folder)
        for name in sorted(_STANDARD):
            if os.path.lexists(self.prefix / name):
                self._root.remove(name)

    def update_record(self, old: Record, new: Record) -> None:
        """Write the record, unless the environment has been replaced since `old` was read."""
        with contextlib.suppress(EnvbuildError, OSError), self._held():
            if read_record(self.prefix) == old:
                write_record(self.prefix, new)

    @contextlib.contextmanager
    def _held(self) -> Iterator[None]:
        with exclusive(self.prefix):
            self._settle()
            Snapshot(self.prefix).restore()
            yield

    def _entries_to_set_aside(self) -> list[str]:
        """Return all but the user's own files and folders at the top, which stay in place.

        An installer would write through a link, so every link is set aside too.
        """
        used = _STANDARD | {path.parts[0] for path in _listed_files(self.prefix)}
        return [
            path.name
            for path in self.prefix.iterdir()
            if path.name not in _LITTER and (path.name in used or path.is_symlink())
        ]

    def _set_aside(self) -> None:
        with contextlib.suppress(DamagedRecordError):  # One from a newer envbuild does stop this.
            read_record(self.prefix)
        self._work.create()
        self._root.make_folder(self._moving)
        for name in self._entries_to_set_aside():
            self._root.move(name, self._moving / name)
        self._root.move(self._moving, self._previous)

    @interrupts.deferred()
    def _settle(self) -> None:
        """Keep the new environment if it has its record. Otherwise put the old one back."""
        if self._work.is_ours:
            if self._previous.is_dir() and record_path(self.prefix).exists():
                self._retire_previous()
            elif self._previous.is_dir():
                self.clear()
                self._root.move(self._previous, self._moving)
            if self._moving.is_dir():
                for path in self._moving.iterdir():
                    self._root.remove(path.name)  # Left by the failed build.
                    self._root.move(path, path.name)
            if self._saving.is_dir():
                self.saved = self._root.move(self._saving, self.free_saved_folder())
        self._work.discard()

    def _retire_previous(self) -> None:
        """Take the user's files out of the old environment, and give the rest up."""
        try:
            Handover(self._root, self._previous, self._saving).run()
        except OSError:  # Such as another user's folder, which cannot be moved. So all is kept.
            self._root.move(self._previous, self._saving / "environment")
        else:
            self._root.move(self._previous, self._work.path / f"discarded-{uuid.uuid4().hex}")


def _listed_files(prefix: Path) -> Iterator[Path]:
    """Yield the packages' files outside `lib`, where nearly all are, relative to the prefix."""
    top = f"{prefix.absolute()}{os.sep}"
    for distribution in read_distributions(prefix):
        for file in distribution.files:
            if file.path.startswith(top) and not file.path.startswith(f"{top}lib{os.sep}"):
                yield Path(file.path.removeprefix(top))
