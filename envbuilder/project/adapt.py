"""Fitting a project to a back end, and to a torch build."""

import re
from dataclasses import replace
from typing import Any, Literal

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from envbuilder.catalog.model import MACOS, Build
from envbuilder.project.cleanup import DEFERRED, is_known_extension
from envbuilder.project.conda_cleanup import as_dependency, for_conda_forge
from envbuilder.project.conda_names import pypi_name
from envbuilder.project.draft import change
from envbuilder.project.model import Change, Dependency, Link, Project
from envbuilder.project.requirement import altered
from envbuilder.project.tables import names, table


def for_backend(
    project: Project, backend: Literal["venv", "conda"], *, dated: bool = False
) -> Project:
    """Give each of conda's packages to one installer, or drop it with the reason.

    Only pip's side can be resolved as of a date, so a `dated` project gives it all that it can.
    """
    for_pip = {dependency.name: dependency.origin for dependency in project.dependencies}
    conda, moved, changes = [], [], []
    for package in project.conda:
        name, origin = pypi_name(package.name), package.origin
        text = f"{package.name} {package.version}".strip()
        needs_torch = package.name in names("conda", "needs-torch")
        # Pip runs after conda, so its version is the one that the author had.
        if twin := for_pip.get(name or canonicalize_name(package.name)):
            changes.append(change(origin, "dropped", text, f"pip installs it, from {twin}"))
        elif backend == "conda" and not (needs_torch or (dated and name)):
            conda.append(for_conda_forge(package))
            if conda[-1] != package:
                reason = f"conda-forge may lack this very release; read as {conda[-1].version}"
                changes.append(change(origin, "rewritten", text, reason))
        elif name is None:
            reason = "it is not known to be on PyPI; use --backend conda, or add it with --with"
            changes.append(change(origin, "dropped", text, reason))
        else:
            new = as_dependency(name, package.version, origin)
            if backend == "venv":
                why = "a venv has no conda"
            else:
                why = "conda would add a second torch" if needs_torch else "conda has no --as-of"
            changes.append(change(origin, "rewritten", text, f"{why}; read as {new.requirement}"))
            if is_known_extension(new):
                new = replace(new, extension=True)
                changes.append(change(origin, "deferred", new.requirement, DEFERRED))
            moved.append(new)
            for_pip[name] = origin
    # What is said here of a package replaces what was said of its build string or channel.
    gone = set(project.conda) - set(conda)
    earlier = [c for c in project.changes if c.conda_package not in gone]
    undated = [f"--as-of does not hold conda's {p.name} back." for p in conda] if dated else []
    return replace(
        project,
        conda=tuple(conda),
        notes=(*project.notes, *undated),
        dependencies=(*project.dependencies, *moved),
        changes=tuple(sorted(earlier + changes, key=lambda c: (c.origin.file, c.origin.line))),
    )


def for_build(project: Project, build: Build) -> Project:
    """Point each wheel page, and each label from one, at the chosen build."""
    for pages in table("wheel_pages")["pages"]:
        project = _WheelPages(pages, build).applied(project)
    return project


class _WheelPages:
    """One publisher's pages of wheels, each for one torch build, and their version labels."""

    def __init__(self, pages: dict[str, Any], build: Build) -> None:
        self._pages = pages
        self._build = build
        self._published = build.accelerator in ("cpu", "cuda")
        self._changes: list[Change] = []
        major, minor = build.torch.major, build.torch.minor
        variant = "cpu" if build.platform == MACOS else build.variant
        values = {"torch": f"{major}.{minor}.0", "major": major, "minor": minor, "variant": variant}
        self._page: str = pages["page"].format(**values)
        is_labelled = self._published and build.platform != MACOS
        self._label: str = pages["label"].format(**values) if is_labelled else ""

    def applied(self, project: Project) -> Project:
        found = [link for link in project.links if re.search(self._pages["pattern"], link.url)]
        members = [d for d in project.dependencies if self._is_member(d)]
        labelled = [d for d in members if self._versions(d, "") != d.requirement.specifier]
        if not found and not labelled:
            return project
        links = [link for link in project.links if link not in found]
        if self._published and not found:
            links.append(Link("find-links", self._pages["base"] + self._page, labelled[0].origin))
        links += [new for link in found if (new := self._link(link))]
        dependencies = tuple(map(self._dependency, project.dependencies))
        constraints = tuple(map(self._dependency, project.constraints))
        prebuilt = {(d.origin, str(d.requirement)) for d in members if self._published}
        kept = [
            c
            for c in project.changes
            if c.action != "deferred" or (c.origin, c.text) not in prebuilt
        ]
        return replace(
            project,
            dependencies=dependencies,
            constraints=constraints,
            links=tuple(links),
            changes=(*kept, *self._changes),
        )

    def _is_member(self, dependency: Dependency) -> bool:
        return dependency.name in self._pages["packages"] and not dependency.requirement.url

    def _versions(self, dependency: Dependency, label: str) -> SpecifierSet:
        clauses = map(str, dependency.requirement.specifier)
        return SpecifierSet(
            ",".join(re.sub(self._pages["label-pattern"], label, c) for c in clauses)
        )

    def _link(self, link: Link) -> Link | None:
        publisher = self._pages["publisher"]
        if not self._published:
            reason = f"{publisher} has no wheels for torch {self._build}"
            self._changes.append(change(link.origin, "dropped", link.url, reason))
            return None
        url = re.sub(self._pages["pattern"], self._page, link.url)
        if url != link.url:
            reason = f"{publisher}'s page for torch {self._build} is {url}"
            self._changes.append(change(link.origin, "rewritten", link.url, reason))
        return replace(link, url=url)

    def _dependency(self, dependency: Dependency) -> Dependency:
        if not self._is_member(dependency):
            return dependency
        new = altered(dependency, specifier=self._versions(dependency, self._label))
        if new.requirement != dependency.requirement:
            reason = f"the label follows torch {self._build}; read as {new.requirement}"
            self._changes.append(change(new.origin, "rewritten", dependency.requirement, reason))
        return replace(new, extension=new.extension and not self._published)
