"""The two programs that put wheels into an environment."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

from packaging.utils import canonicalize_name

from envbuilder.config.settings import Settings
from envbuilder.install.cache_integrity import damaged, listings
from envbuilder.project.model import Link
from envbuilder.tools.failures import check
from envbuilder.tools.pip import pip_variables
from envbuilder.tools.uv import run_uv
from envbuilder.util import hints, process
from envbuilder.util.containment import Root
from envbuilder.util.progress import Progress

_FROM_CACHE = ("--offline", "--only-binary=:all:")


class Installer(Protocol):
    def make_venv(self, python: Path, prefix: Path) -> None: ...

    def install(
        self,
        python: Path,
        options: Sequence[str],
        cwd: Path,
        links: Sequence[Link],
        variables: Mapping[str, str],
    ) -> None:
        """`options` are those that pip and uv spell alike."""

    def fetch(self, python: Path, options: Sequence[str], cwd: Path, links: Sequence[Link]) -> None:
        """Fill the cache ahead of `install`, and leave any failure for that to report."""

    def is_cached(
        self, python: Path, options: Sequence[str], cwd: Path, links: Sequence[Link]
    ) -> bool:
        """Whether installing would take next to no new space."""


class UvInstaller:
    def __init__(self, settings: Settings, progress: Progress) -> None:
        self._settings, self._progress = settings, progress

    def make_venv(self, python: Path, prefix: Path) -> None:
        arguments = ["venv", "--no-project", "--allow-existing", f"--python={python}", str(prefix)]
        check(run_uv(arguments, self._settings), "Making the environment")

    def install(
        self,
        python: Path,
        options: Sequence[str],
        cwd: Path,
        links: Sequence[Link],
        variables: Mapping[str, str],
    ) -> None:
        """What comes out of the cache damaged is downloaded again, once."""
        earlier, renewed = listings(python), set[str]()
        run = partial(run_uv, settings=self._settings, links=links, variables=variables, cwd=cwd)
        # What a hash pins cannot have changed, so the cache need not ask the index first.
        exact = "--require-hashes" in options
        while True:
            again = [f"--reinstall-package={name}" for name in sorted(renewed)]
            arguments = ["pip", "install", f"--python={python}", "--no-sources", *again, *options]
            if not (exact and (result := run([*arguments, *_FROM_CACHE])).ok):
                result = run(arguments, on_line=self._progress.detail)
            names = sorted(
                (damaged(python, earlier) if result.ok else _unlinkable(result)) - renewed
            )
            if not names:
                break
            self._progress.note(f"The cache is damaged. Fetching {', '.join(names)} again.")
            clean = ["cache", "clean", "--force", *names]
            check(run_uv(clean, self._settings), "Clearing the damaged packages from the cache")
            renewed.update(names)
        check(result, "The installation")

    def fetch(self, python: Path, options: Sequence[str], cwd: Path, links: Sequence[Link]) -> None:
        if not self.is_cached(python, options, cwd, links):
            self._trial(python, options, cwd, links)

    def is_cached(
        self, python: Path, options: Sequence[str], cwd: Path, links: Sequence[Link]
    ) -> bool:
        result = self._trial(python, ["--dry-run", "--offline", *options], cwd, links)
        return result.ok and "Would download" not in result.stderr

    def _trial(
        self, python: Path, options: Sequence[str], cwd: Path, links: Sequence[Link]
    ) -> process.Result:
        """uv cannot just download, so it installs beside its cache, where links cost nothing."""
        with Root.temporary(self._settings.scratch()) as trial:
            target = trial.folder
            arguments = ["pip", "install", f"--python={python}", f"--target={target}", *options]
            return run_uv(arguments, self._settings, links=links, cwd=cwd, on_line=self._download)

    def _download(self, line: str) -> None:
        if line.lstrip().startswith("Download"):
            self._progress.detail(line)


def _unlinkable(result: process.Result) -> set[str]:
    """Return the packages that uv could not take from its cache."""
    said = "" if hints.for_disk(result.stderr) else result.stderr
    return set(map(canonicalize_name, re.findall(r"Failed to install: ([^\s-]+)-\S+\.whl", said)))


class PipInstaller:
    def __init__(self, settings: Settings, progress: Progress) -> None:
        self._settings, self._progress = settings, progress

    def make_venv(self, python: Path, prefix: Path) -> None:
        command = (python, "-I", "-m", "venv", prefix)
        result = process.run(command, env={"TMPDIR": str(self._settings.scratch())})
        check(result, "Making the environment")

    def install(
        self,
        python: Path,
        options: Sequence[str],
        cwd: Path,
        links: Sequence[Link],
        variables: Mapping[str, str],
    ) -> None:
        quiet = ("--no-compile", "--no-warn-script-location")
        attempt = partial(
            process.run,
            [python, "-I", "-m", "pip", "install", *quiet, *options],
            env={**pip_variables(self._settings, links), **variables},
            cwd=cwd,
            on_line=self._progress.detail,
        )
        result = attempt()
        if self._dropped_bad_download(result) and "Using cached" in result.stdout:
            self._progress.note("The cache may be damaged. Downloading again.")
            result = attempt()
            self._dropped_bad_download(result)
        check(result, "The installation")

    def _dropped_bad_download(self, result: process.Result) -> bool:
        """pip would go on using one that failed its hash, and cannot forget just one."""
        failed = "DO NOT MATCH THE HASHES" in result.stderr
        for folder in self._settings.cache_dir.glob("pip/http*") if failed else ():
            Root(self._settings.cache_dir).discard(folder)
        return failed

    def fetch(self, python: Path, options: Sequence[str], cwd: Path, links: Sequence[Link]) -> None:
        """pip's cache keeps only what an index allows it to, so it might all come twice."""

    def is_cached(
        self, python: Path, options: Sequence[str], cwd: Path, links: Sequence[Link]
    ) -> bool:
        return False  # pip copies every file.
