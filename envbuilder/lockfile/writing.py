"""Replacing lock folders so that each is whole, old or new, whenever the run ends."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

from envbuilder.lockfile.manifest import FILES, NAME
from envbuilder.util import interrupts
from envbuilder.util.containment import Root
from envbuilder.util.errors import InputError
from envbuilder.util.work_folder import WorkFolder

_WORK = ".envbuild-relock"


@interrupts.deferred()
def write_folders(store: Path, folders: Mapping[Path, Mapping[str, str] | None]) -> None:
    """Replace each lock's files, or with None remove them. The user's own files there stay.

    Everything is written aside first, so a full disk changes no lock.
    """
    if not folders:
        return
    for folder in folders:
        is_lock = (folder / NAME).is_file() or not any(folder.glob("*"))
        if folder.is_symlink() or (folder.exists() and not (folder.is_dir() and is_lock)):
            raise InputError(f"{folder} is not a lock that envbuild made.", "Move it, or use -o.")
    root = Root(store)
    work = WorkFolder(root, _WORK)
    try:
        work.create()
        for folder, files in folders.items():
            new = root.make_folder(work.path / "new" / folder.name)
            for path in folder.glob("*"):
                if path.name not in (NAME, *FILES):
                    root.duplicate(path, new / path.name)
            for name, text in (files or {}).items():
                root.write_text(new / name, text)
        for folder in folders:
            if folder.exists():
                root.move(folder, work.path / "old" / folder.name)
            root.move(work.path / "new" / folder.name, folder)
    finally:
        finish_interrupted(store)
    for folder in folders:
        root.remove_if_empty(folder)


def finish_interrupted(store: Path) -> None:
    """Put back any lock that was set aside and not replaced, and clear the rest away."""
    put_back(store)
    WorkFolder(Root(store), _WORK).discard()


def put_back(store: Path) -> None:
    """Restore any lock that a killed run had set aside and not yet replaced."""
    root = Root(store)
    work = WorkFolder(root, _WORK)
    if not work.is_ours:
        return
    for aside in work.path.glob("old/*"):
        if not os.path.lexists(store / aside.name):
            with contextlib.suppress(FileNotFoundError):  # Another run was first.
                root.move(aside, store / aside.name)
