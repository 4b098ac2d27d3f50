"""Filling a folder once, whatever other runs do at the same time and however this one ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from envbuilder.config.settings import Settings
from envbuilder.util.containment import Root
from envbuilder.util.errors import InstallError
from envbuilder.util.progress import Progress

_READY = ".envbuild-ready"


def is_fetched(folder: Path, *needed: Path) -> bool:
    """Return whether the folder was filled, and has not lost any of the `needed` files since."""
    return all(path.exists() for path in (folder / _READY, *needed))


@contextmanager
def fetching(
    what: str, folder: Path, settings: Settings, progress: Progress, *needed: Path
) -> Iterator[bool]:
    """Yield whether the block must fill the folder, which counts as filled if it ends well."""
    if is_fetched(folder, *needed):
        yield False
        return
    if settings.offline:
        raise InstallError(f"{what} is not on this machine.", "Drop --offline to fetch it.")
    parent = Root(folder.parent)
    parent.make_folder()
    with parent.file_lock(f"{folder.name}.lock"), progress.step(f"Fetching {what}"):
        if is_fetched(folder, *needed):  # Another run held the lock.
            yield False
            return
        parent.remove(folder)
        try:
            yield True
        except BaseException:
            parent.discard(folder)
            raise
        parent.touch(folder / _READY)
