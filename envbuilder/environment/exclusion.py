"""Letting one envbuild at a time change an environment, whether it builds or repairs."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from filelock import Timeout

from envbuilder.util import interrupts
from envbuilder.util.containment import Root
from envbuilder.util.errors import InstallError

LOCK = ".envbuild-lock"
_PATIENCE_SECONDS = 1  # Enough for a `verify` that is only noting its verdict.


@contextlib.contextmanager
def exclusive(prefix: Path) -> Iterator[None]:
    """Make the folder if need be. It is gone again afterwards if nothing was put in it."""
    made = [folder for folder in (prefix, *prefix.parents) if not folder.exists()]
    root = Root(prefix)
    with contextlib.ExitStack() as stack:
        stack.callback(_remove_empty, made)
        try:
            root.make_folder()
            stack.enter_context(root.file_lock(LOCK, _PATIENCE_SECONDS))
        except Timeout:
            raise InstallError(
                f"Another envbuild is working on {prefix}.", "Run this again when it is done."
            ) from None
        except OSError as error:
            raise InstallError(
                f"Cannot write to {prefix}: {error.strerror}.",
                "Check the permissions and free space there, or build elsewhere with --prefix.",
            ) from error
        try:
            yield
        finally:
            # While it is held: afterwards it may be another's. Windows removes it on release.
            with interrupts.deferred():
                root.discard(LOCK)


def _remove_empty(folders: list[Path]) -> None:
    for folder in folders:
        Root(folder).remove_if_empty()
