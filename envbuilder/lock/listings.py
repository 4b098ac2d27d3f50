"""What the indexes' own pages say about pinned packages."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name
from packaging.version import Version

from envbuilder.errors import InstallError, UnreachableError
from envbuilder.index import File, ForbiddenError, Index
from envbuilder.lock.model import ConflictError, Pin, Target
from envbuilder.project.model import Link
from envbuilder.settings import Settings
from envbuilder.threads import Threads


class Listings:
    def __init__(self, settings: Settings, links: Iterable[Link]) -> None:
        self._settings, self._links = settings, tuple(links)

    def files(self, name: str) -> list[File]:
        """From the main index, and from the project's indexes and pages."""
        files = []
        for url in (self._settings.index_url, *(x.url for x in self._links if x.kind == "index")):
            if url and url.startswith("file:"):
                continue
            with Index(url and url.rstrip("/"), self._settings) as index:
                files += index.files(name)
        for link in self._links:
            if link.kind == "find-links" and link.url.startswith("http"):
                with Index(link.url, self._settings) as index:
                    listed = index.files_at(link.url, name)
                files += [file for file in listed if _project_of(file) == name]
        return files

    def check_serving(self, conflict: ConflictError) -> None:
        """A resolver takes a refusal, or a wrong address, for a package that does not exist."""
        if not conflict.missing or self._settings.offline:
            return
        name, url = conflict.missing[0], self._settings.index_url
        try:
            listed = self.files(name)
        except ForbiddenError:
            listed = Listings(self._settings, ()).files(name)
            if not listed:
                raise
        if listed or (url and url.startswith("file:")):
            return
        with Index(url, self._settings) as index:
            if not index.files("pip"):
                raise UnreachableError(
                    f"{index.url} lists neither {name} nor even pip: 404, or an empty page.",
                    "Check the index's address, which usually ends in /simple, or try again later.",
                )

    def add_hashes(self, pins: Sequence[Pin], target: Target) -> list[Pin]:
        with Threads(8) as threads:
            return threads.map(lambda pin: self._hashed(pin, target), pins)

    def _hashed(self, pin: Pin, target: Target) -> Pin:
        if pin.url:
            return pin
        release = [file for file in self.files(pin.name) if file.version == Version(pin.version)]
        wheels = [file for file in release if file.tags & target.tags]
        files = wheels or [file for file in release if not file.tags]
        if not files and not any(link.kind == "find-links" for link in self._links):
            raise InstallError(f"No index lists a file of {pin.line()}.", "Try again later.")
        with Index(None, self._settings) as index:
            hashes = tuple(sorted({index.sha256(file) for file in files}))
        size = max((file.size or 0 for file in files), default=0)
        return replace(pin, hashes=hashes, size=size, has_wheel=bool(wheels) or not files)


def _project_of(file: File) -> str:
    return canonicalize_name(
        file.name.partition("-")[0] if file.tags else file.name.rpartition("-")[0]
    )
