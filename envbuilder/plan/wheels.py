"""Where each extension has a wheel for a build: by the data, until asking has shown otherwise."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envbuilder.catalog.model import Build
from envbuilder.plan.constraints import applies
from envbuilder.plan.model import ANY_PYTHON, PlanInputs, WheelSource
from envbuilder.project.disclosures import host_of
from envbuilder.project.marks import is_for_python, mark_of, without_label
from envbuilder.project.model import Dependency, open_links
from envbuilder.project.publishers import (
    Published,
    Publisher,
    published,
    publisher_of,
    publisher_of_page,
    third_party,
)
from envbuilder.project.versions import overlap

MOST_MISSES = 3
"""How often a package's wheel may be absent before the data is no longer believed."""


class ExtensionWheels:
    def __init__(self, inputs: PlanInputs) -> None:
        self._inputs, self._seen = inputs, inputs.seen
        project, setting = inputs.project, inputs.overrides.wheel_index
        self._third_party = third_party(setting) if setting else None
        self._stated = (*project.dependencies, *project.constraints)
        self._versions: dict[str, dict[str, SpecifierSet]] = {}

    def wanted(self, python: str) -> dict[str, SpecifierSet]:
        """Return the extensions that a wheel could supply, each with the versions allowed."""
        if python not in self._versions:
            names = {d.name for d in self._stated if d.extension and self._applies(d, python)}
            lines = [d for d in self._stated if d.name in names and self._applies(d, python)]
            wanted = {d.name: SpecifierSet() for d in lines}
            for dependency in lines:
                wanted[dependency.name] &= without_label(dependency)
            by_url = {d.name for d in lines if d.requirement.url}
            self._versions[python] = {n: v for n, v in wanted.items() if n not in by_url}
        return self._versions[python]

    def find(self, build: Build, python: str) -> dict[str, WheelSource]:
        """Return the first source that has, or is expected to have, each extension's wheel."""
        found = {}
        for name in self.wanted(python):
            for source in self.sources(name, build, python):
                if source.expected or source.files:
                    found[name] = source
                    break
        return found

    def missing(self, build: Build, python: str) -> int:
        """Count the extensions that would be compiled for want of a wheel."""
        return len(self.wanted(python)) - len(self.find(build, python))

    def misfits(self, build: Build, python: str) -> list[Dependency]:
        """Return the wheels, required by URL, that are made for another torch or Python.

        One that is wrong in both is listed twice, so that it ranks lower.
        """
        found = []
        for dependency in self._stated:
            url = dependency.requirement.url or ""
            if ".whl" not in url or not self._applies(dependency, python):
                continue
            for fits in (mark_of(url).fits(build), is_for_python(url, python)):
                if not fits:
                    found.append(dependency)
        return found

    def sources(self, name: str, build: Build, python: str) -> Iterator[WheelSource]:
        """Yield each place that is worth asking, best first, with what is known of it."""
        for source in self._places(name, build, python):
            is_given_up = (
                self._seen.misses.count((name, source.title)) >= MOST_MISSES
                or host_of(source.url) in self._seen.unreachable
            )
            if (name, source.url) in self._seen.files:
                yield self._with_files(source, name, build, python)
            elif not is_given_up:
                yield source
            elif source.kind != "file":
                yield replace(source, expected=False)

    def _places(self, name: str, build: Build, python: str) -> Iterator[WheelSource]:
        links = self._inputs.project.links
        for link in links:
            if any(p.name == name and self._applies(p, python) for p in link.packages):
                yield WheelSource(link.kind, link.url, f"the index in {link.origin}", is_own=True)
                return
        supplemental = [link for link in links if link.priority == "supplemental"]
        for link in (*open_links(links), *supplemental):
            if not publisher_of_page(link):
                yield WheelSource(link.kind, link.url, f"the index in {link.origin}", is_own=True)
        yield WheelSource("main", "", "the main index", is_own=True)
        if other := self._third_party:
            expected = bool(self._rows(other, name, build, python))
            yield WheelSource("index", other.index_url(build), other.title, expected)
        if publisher := publisher_of(name):
            for known, url in self._seen.files:  # Such as an earlier lock's, whatever the layout.
                if known == name and url.endswith(".whl") and mark_of(url).torch:
                    yield WheelSource("file", url, publisher.title)
            layout = self._files if publisher.file else self._pages
            yield from layout(publisher, name, build, python)

    def _files(
        self, publisher: Publisher, name: str, build: Build, python: str
    ) -> Iterator[WheelSource]:
        """Yield the newest release first."""
        rows = self._rows(publisher, name, build, python)
        rows.sort(key=lambda row: Version(row.version), reverse=True)
        for row in rows:
            url = publisher.file_url(row, build, python)
            yield WheelSource("file", url, publisher.title, expected=True)

    def _pages(
        self, publisher: Publisher, name: str, build: Build, python: str
    ) -> Iterator[WheelSource]:
        """Yield the build's page, and any that the project names and that fits."""
        links = self._inputs.project.links
        named = [link.url for link in links if publisher_of_page(link) is publisher]
        fitting = [url for url in named if mark_of(url).fits(build) and is_for_python(url, python)]
        if url := publisher.page_url(build, python, *named[:1]):
            expected = url in fitting or bool(self._rows(publisher, name, build, python))
            yield WheelSource("find-links", url, publisher.title, expected, is_named=bool(fitting))
        for url in fitting:
            yield WheelSource("find-links", url, publisher.title, expected=True, is_named=True)

    def _rows(self, publisher: Publisher, name: str, build: Build, python: str) -> list[Published]:
        as_of = self._inputs.overrides.as_of
        rows = []
        for row in _rows_within(publisher.name, name, self.wanted(python)[name]):
            if row.is_for(build, python) and not (as_of and row.since and row.since > as_of):
                rows.append(row)
        return rows

    def _with_files(self, source: WheelSource, name: str, build: Build, python: str) -> WheelSource:
        """Return the source with those of its wheels that fit, newest first."""
        seen, versions = self._seen.files[name, source.url], self.wanted(python)[name]
        listed = seen.get(python, ())
        allowed = set(versions.filter({file.version for file in listed}))
        releases = versions.filter({file.version for file in seen[ANY_PYTHON]})
        newest = max(releases, default=Version("0")).public
        files = []
        for file in listed:
            mark = mark_of(file.url)
            if not (file.tags and file.version in allowed and mark.fits(build)):
                continue
            # PyPI has a few wheels of years ago, which do not say for which torch.
            if source.kind != "main" or mark.torch or file.version.public == newest:
                files.append(file)
        files.sort(key=lambda file: file.version, reverse=True)
        return replace(source, expected=False, files=tuple(files))

    def _applies(self, dependency: Dependency, python: str) -> bool:
        return applies(dependency, self._inputs.platform, python)


@cache
def _rows_within(publisher: str, name: str, versions: SpecifierSet) -> list[Published]:
    rows = published(name)
    return [row for row in rows if row.publisher == publisher and overlap(row.versions, versions)]
