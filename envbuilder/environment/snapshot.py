"""Undoing a change to an environment that envbuild may not have made.

Installers replace files and do not write into them, so a tree of hard links keeps the old state
at the cost of its folders alone.
"""

import contextlib
import os
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from envbuilder.environment.exclusion import exclusive
from envbuilder.util import interrupts
from envbuilder.util.containment import Root
from envbuilder.util.work_folder import WorkFolder

REPAIR = ".envbuild-repair"


class Snapshot:
    def __init__(self, prefix: Path) -> None:
        self._prefix = Path(os.path.realpath(prefix))
        self._root = Root(self._prefix)
        self._work = WorkFolder(self._root, REPAIR)
        self._saved = self._work.path / "saved"  # Exists only while it is whole and wanted back.
        self._scratch = self._work.path / "scratch"

    @contextlib.contextmanager
    def protecting(self, folders: Sequence[Path]) -> Iterator[None]:
        """Put the folders back as they were if the block raises, for whatever reason."""
        inside = [self._root.relative(folder) for folder in folders]
        with exclusive(self._prefix):
            try:
                self.restore()
                self._work.create()
                self._root.make_folder(self._scratch)
                for folder in inside:
                    name = os.fsencode(folder).hex()
                    self._root.duplicate(self._prefix / folder, self._scratch / name)
                self._root.move(self._scratch, self._saved)
                yield
                self._root.move(self._saved, self._scratch)
            finally:
                self.restore()

    @property
    def is_pending(self) -> bool:
        """Whether a repair of this user's is under way, or was killed."""
        return self._work.is_ours and self._saved.is_dir()

    @property
    def is_left(self) -> bool:
        """Whether there is anything to undo or clear away."""
        return self._work.is_left

    def recover(self) -> None:
        """Undo what a killed repair left, if one did."""
        if self.is_left:
            with exclusive(self._prefix):
                self.restore()

    @interrupts.deferred()
    def restore(self) -> None:
        """Put the saved folders back. The caller must have the environment to itself.

        Each step is one rename, which a full disk allows, and this can be cut short and run again.
        """
        if self.is_pending:
            for copy in self._saved.iterdir():
                folder = self._prefix / os.fsdecode(bytes.fromhex(copy.name))
                if folder.exists():
                    self._root.move(folder, self._work.path / uuid.uuid4().hex)
                self._root.move(copy, folder)
            self._root.remove(self._saved)
        self._work.discard()
