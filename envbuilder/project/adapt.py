"""A project, fitted to a back end and a build, and what its pins say about the choice of both."""

import csv
import re
from dataclasses import replace
from functools import cache
from typing import Literal

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envbuilder.project.conda_names import pypi_name
from envbuilder.project.conda_rules import as_dependency, for_conda_forge
from envbuilder.project.draft import change
from envbuilder.project.model import CondaDependency, Dependency, Project
from envbuilder.project.rules import DEFERRED, is_known_extension
from envbuilder.project.tables import DATA, names, table
from envbuilder.project.versions import overlap
from envbuilder.project.wheel_pages import for_build

__all__ = ["cuda_major", "for_backend", "for_build", "pythons_with_wheels"]

# The table of wheels tells no Pythons apart below this one.
_OLDEST_PYTHON = Version("3.7")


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
            why = "conda would add a second torch" if needs_torch else "conda has no --as-of"
            why = "a venv has no conda" if backend == "venv" else why
            changes.append(change(origin, "rewritten", text, f"{why}; read as {new.requirement}"))
            if is_known_extension(new):
                new = replace(new, extension=True)
                changes.append(change(origin, "deferred", new.requirement, DEFERRED))
            moved.append(new)
            for_pip[name] = origin
    # What is said here of a package replaces what was said of its build string or channel.
    gone = set(project.conda) - set(conda)
    earlier = [c for c in project.changes if c.conda_package not in gone]
    return replace(
        project,
        conda=tuple(conda),
        notes=(
            *project.notes,
            *(f"--as-of does not hold conda's {p.name} back." for p in conda if dated),
        ),
        dependencies=(*project.dependencies, *moved),
        changes=tuple(sorted(earlier + changes, key=lambda c: (c.origin.file, c.origin.line))),
    )


def cuda_major(project: Project) -> tuple[int, Dependency] | None:
    """The CUDA major version that another user of CUDA wants, and that package."""
    users = table("cuda_users")
    pattern = re.compile("|".join(users["name-patterns"]))
    by_version = {entry["name"]: entry["majors"] for entry in users["by-version"]}
    for dependency in project.dependencies:
        if match := pattern.fullmatch(dependency.name):
            return int(next(filter(None, match.groups()))), dependency
        majors = [
            int(major)
            for major, versions in by_version.get(dependency.name, {}).items()
            if overlap(dependency.requirement.specifier, SpecifierSet(versions))
        ]
        if majors:  # A resolver takes the newest release that it may.
            return max(majors), dependency
    return None


def pythons_with_wheels(
    project: Project,
) -> list[tuple[Dependency | CondaDependency, SpecifierSet]]:
    """Each pin of a common compiled package that has wheels for only some Pythons, and which."""
    installed = {dependency.name for dependency in project.dependencies}
    constraints = [dependency for dependency in project.constraints if dependency.name in installed]
    pins: list[tuple[Dependency | CondaDependency, Dependency]]
    pins = [(dependency, dependency) for dependency in (*project.dependencies, *constraints)]
    for package in project.conda:
        if name := pypi_name(package.name):
            pins.append((package, as_dependency(name, package.version, package.origin)))
    return [
        (stated, pythons)
        for stated, pin in pins
        if (pythons := _pythons(pin.name, pin.requirement.specifier))
    ]


@cache
def _pythons(name: str, versions: SpecifierSet) -> SpecifierSet:
    rows = _wheels().get(name, [])
    fitting = []
    for row, following in zip(rows, [*rows[1:], None], strict=False):
        end = f",<{following['from_version']}" if following else ""
        if overlap(versions, SpecifierSet(f">={row['from_version']}{end}")):
            # Releases newer than the table may have wheels for any newer Python.
            fitting.append((row["oldest_python"], row["newest_python"] if following else ""))
    if not fitting:
        return SpecifierSet()
    oldest = min(Version(python) for python, _ in fitting)
    clauses = [f">={oldest}"] if oldest > _OLDEST_PYTHON else []
    if all(python for _, python in fitting):
        clauses.append(f"<={max(Version(python) for _, python in fitting)}")
    return SpecifierSet(",".join(clauses))


@cache
def _wheels() -> dict[str, list[dict[str, str]]]:
    """For each package, the Pythons with a Linux wheel from each version to the next row's."""
    wheels: dict[str, list[dict[str, str]]] = {}
    with (DATA / "wheels.csv").open(encoding="utf-8", newline="") as stream:
        for row in csv.DictReader(stream):
            wheels.setdefault(row["package"], []).append(row)
    return wheels
