"""The project's pins that `--relax` gave up, as a lock remembers them."""

from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from envbuilder.lockfile.manifest import Manifest
from envbuilder.lockfile.model import Lock, RelaxedPin, conda_label
from envbuilder.plan.constraints import applies
from envbuilder.plan.planner import with_specifier
from envbuilder.project.draft import change
from envbuilder.project.model import CondaDependency, Dependency, Project

_WHY = "since the lock was made with --relax"


def relaxed_pins(project: Project, lock: Lock) -> tuple[RelaxedPin, ...]:
    """Return the pins of the project, as it was read, that the lock does not meet."""
    versions = lock.versions()
    relaxed = set()
    for d in (*project.dependencies, *project.constraints):
        version = versions.get(d.name) or versions.get(conda_label(d.name))
        if version and _breaks(version, d, lock.platform, lock.python):
            relaxed.add(RelaxedPin(d.name, str(d.requirement.specifier), version))
    for package in project.conda:
        if package.version and lock.conda and package.name in lock.conda.specs:
            name = conda_label(package.name)
            relaxed.add(RelaxedPin(name, package.version, versions[name]))
    return tuple(sorted(relaxed))


def as_locked(project: Project, manifest: Manifest) -> Project:
    """Return the project with each relaxed pin at the lock's version, and listed as a change."""
    versions = {pin.name: pin.locked for pin in manifest.relaxed}
    changes = list(project.changes)

    def for_pip(d: Dependency) -> Dependency:
        version = versions.get(d.name)
        if not (version and _breaks(version, d, manifest.build.platform, manifest.python)):
            return d
        now = f"=={version.partition('+')[0]}"
        changes.append(change(d.origin, "rewritten", d.requirement, f"now {d.name}{now}, {_WHY}"))
        return with_specifier(d, SpecifierSet(now))

    def for_conda(d: CondaDependency) -> CondaDependency:
        if not (version := versions.get(conda_label(d.name))):
            return d
        reason = f"now {d.name} {version}, {_WHY}"
        changes.append(change(d.origin, "rewritten", f"{d.name} {d.version}", reason))
        return replace(d, version=version)

    project = replace(
        project,
        dependencies=tuple(map(for_pip, project.dependencies)),
        constraints=tuple(map(for_pip, project.constraints)),
        conda=tuple(map(for_conda, project.conda)),
    )
    return replace(project, changes=tuple(changes))


def _breaks(version: str, dependency: Dependency, platform: str, python: str) -> bool:
    try:
        met = dependency.requirement.specifier.contains(Version(version), prereleases=True)
    except InvalidVersion:  # An address, or a version that only conda can read.
        return False
    return not met and applies(dependency, platform, python)
