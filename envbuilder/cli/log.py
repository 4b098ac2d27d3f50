"""One run's log: a private file in the cache, whose commands `-v` also shows."""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from envbuilder.util.containment import Root
from envbuilder.util.errors import EnvbuildError

KEPT_FILES = 50


class RunLog(logging.Handler):
    """Writes the package's records to a file, which the first record creates."""

    def __init__(self, show: Callable[[str], None]) -> None:
        """Take the function that shows a command, or how it ended, as it happens."""
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        self.path: Path | None = None
        """The file, once it holds something."""
        self._show = show
        self._stream: BinaryIO | None = None
        self._broken = False

    @contextlib.contextmanager
    def attached(self) -> Iterator[None]:
        logger = logging.getLogger("envbuilder")
        level = logger.level
        logger.setLevel(logging.DEBUG)
        logger.addHandler(self)
        try:
            yield
        finally:
            logger.removeHandler(self)
            logger.setLevel(level)
            if self._stream:
                with contextlib.suppress(OSError):
                    self._stream.close()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.INFO:
            self._show(record.getMessage())
        if self._broken:
            return
        try:
            if not self._stream:
                self._stream, self._file = _new_file()
            self._stream.write(f"{self.format(record)}\n".encode(errors="backslashreplace"))
            self.path = self._file
            self._stream.flush()
        except (OSError, EnvbuildError):  # No command fails for want of a log.
            self._broken = True


def _new_file() -> tuple[BinaryIO, Path]:
    """Open a file that only the user can read, and remove the oldest ones."""
    from envbuilder.config.settings import load_settings

    cache = Root(load_settings().cache_dir)
    folder = cache.make_folder(cache.relative("logs"))  # Raises for a link to another place.
    earlier = sorted(folder.glob("envbuild-*.log"), reverse=True)
    for old in earlier[KEPT_FILES - 1 :]:
        cache.discard(old)
    started = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    file = folder / f"envbuild-{started}-{os.urandom(4).hex()}.log"
    return cache.create(file, private=True), file
