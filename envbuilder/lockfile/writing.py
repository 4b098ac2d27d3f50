"""Replacing lock folders, all together or not at all."""

from collections.abc import Mapping
from pathlib import Path

from envbuilder.lockfile.manifest import FILES, NAME
from envbuilder.util import transaction
from envbuilder.util.errors import InputError


def write_folders(store: Path, folders: Mapping[Path, Mapping[str, str] | None]) -> None:
    """Replace each lock's files, or with None remove them. The user's own files there stay."""
    if not folders:
        return
    for folder in folders:
        is_lock = (folder / NAME).is_file() or not any(folder.glob("*"))
        if folder.is_symlink() or (folder.exists() and not (folder.is_dir() and is_lock)):
            raise InputError(f"{folder} is not a lock that envbuild made.", "Move it, or use -o.")
    with transaction.replacing(store, [folder.name for folder in folders]) as new:
        for folder, files in folders.items():
            new.make_folder(folder.name)
            for path in folder.glob("*"):
                if path.name not in (NAME, *FILES):
                    new.duplicate(path, f"{folder.name}/{path.name}")
            for name, text in (files or {}).items():
                new.write_text(f"{folder.name}/{name}", text)
            new.remove_if_empty(folder.name)
