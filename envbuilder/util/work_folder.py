"""A folder for a change in progress, which a later run can tell that envbuild made for this user.

Recovery moves and deletes what it finds in such a folder, and a repository can commit one of the
same name. So the folder holds a stamp: a file that is named after its own inode number and its
user. No clone, archive or copy reproduces that.
"""

import os
import sys
from pathlib import Path

from envbuilder.util.containment import Root
from envbuilder.util.errors import InputError
from envbuilder.util.files import is_real_folder

_STAMP = "stamp"
_FORMAT = 1


class WorkFolder:
    def __init__(self, root: Root, name: str) -> None:
        self._root = root
        self.path = root.folder / name

    @property
    def is_ours(self) -> bool:
        """Whether it exists, and envbuild made it for this user."""
        stamps = [path for path in self._entries() if path.name.startswith(_STAMP)]
        return len(stamps) == 1 and stamps[0].name == _stamp_name(stamps[0])

    @property
    def is_foreign(self) -> bool:
        """Whether something else has its name. One that is still empty is nobody's."""
        if not os.path.lexists(self.path) or self.is_ours:
            return False
        readable = is_real_folder(self.path) and os.access(self.path, os.R_OK | os.X_OK)
        return not readable or any(path.name != _STAMP for path in self._entries())

    @property
    def is_left(self) -> bool:
        """Whether it exists, and may be discarded."""
        return os.path.lexists(self.path) and not self.is_foreign

    def check(self) -> None:
        """Raise if something else has its name."""
        if self.is_foreign:
            raise foreign_error(self.path)

    def create(self) -> None:
        self.check()
        if not self.is_ours:
            self._root.make_folder(self.path)
            stamp = self._root.touch(self.path / _STAMP)
            self._root.move(stamp, stamp.with_name(_stamp_name(stamp)))

    def discard(self) -> None:
        """Remove it, if it is ours. Files that are in use or another user's wait for next time."""
        if not self.is_left:
            return
        for path in self._entries():
            if not path.name.startswith(_STAMP):
                self._root.discard(path)
        left = self._entries()
        if len(left) == 1 and left[0].name.startswith(_STAMP):
            self._root.discard(left[0])
        self._root.remove_if_empty(self.path)

    def _entries(self) -> list[Path]:
        try:
            return [] if self.path.is_symlink() else list(self.path.iterdir())
        except OSError:
            return []


def foreign_error(path: Path) -> InputError:
    return InputError(
        f"{path} was not left by an envbuild of yours, so it is not touched.",
        "If another user's run was interrupted, have them run envbuild there. If it was that of "
        "envbuild 0.1.0, the earlier files are in it, under `previous` or `moving`: move them "
        "back. Then remove it.",
    )


def _stamp_name(stamp: Path) -> str:
    user = 0
    if sys.platform != "win32":
        user = os.geteuid()
    try:
        return f"{_STAMP}-v{_FORMAT}-{user}-{stamp.lstat().st_ino}"
    except OSError:  # The run that made it has just finished.
        return ""
