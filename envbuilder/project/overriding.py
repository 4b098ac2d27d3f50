"""`--override` and `--without` on the project's own lines. The resolver changes all the others."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from packaging.utils import InvalidName, canonicalize_name

from envbuilder.catalog.catalog import Catalog
from envbuilder.project.cleanup import DEFERRED, clean
from envbuilder.project.conda_names import pypi_name
from envbuilder.project.draft import Draft, Line, bad_line, change, quoted
from envbuilder.project.local import resolve_paths
from envbuilder.project.model import (
    OVERRIDE,
    WITHOUT,
    Change,
    CondaDependency,
    Dependency,
    Origin,
    Project,
)
from envbuilder.project.requirement import altered, package_name, parse_dependency, plain
from envbuilder.util.errors import InputError

Replacements = Mapping[str, Dependency | None]
"""By package, the requirement that takes the place of all others. None leaves the package out."""

_TORCH = "Choose its release with --torch, or a build without GPU libraries with --variant cpu."
_PYTHON = "Choose its version with --python."
_ESSENTIAL = {"torch": _TORCH, "pytorch": _TORCH, "python": _PYTHON, "pip": "Drop that flag."}


def read_replacements(
    overrides: Iterable[str], without: Iterable[str], draft: Draft, catalog: Catalog
) -> Replacements:
    """Parse the two flags. What an overriding folder asks of torch is added to the draft."""
    found: dict[str, Dependency | None] = dict.fromkeys(map(_excluded_name, without))
    for text in overrides:
        override = _read_override(plain(text), draft, catalog)
        if found.setdefault(override.name, override) != override:
            raise InputError(
                f"--override and --without may name {override.name} only once.",
                f"Keep one. An override can have several limits: '{override.name}>=1,<2'.",
            )
    return found


def apply_replacements(project: Project, replacements: Replacements) -> Project:
    """Return the project with its lines replaced or dropped, and each listed as a change."""
    for name, override in replacements.items():
        project = _replaced(project, name, override)
    return project


def conda_override(name: str, override: Dependency) -> CondaDependency:
    """Return the override for the conda package of that name."""
    clauses = sorted(map(str, override.requirement.specifier))
    version = ",".join(c.removeprefix("==") if c.endswith("*") else c for c in clauses)
    return CondaDependency(name, version, OVERRIDE)


def _excluded_name(text: str) -> str:
    try:
        name = canonicalize_name(plain(text), validate=True)
    except InvalidName:
        hint = "Give one name to each --without. For another version, use --override."
        raise bad_line(WITHOUT, f"{quoted(text)} is not a package's name", hint) from None
    if name in _ESSENTIAL:
        raise bad_line(WITHOUT, f"every environment has {name}", _ESSENTIAL[name])
    return name


def _read_override(text: str, draft: Draft, catalog: Catalog) -> Dependency:
    """Read an override like a line of a project. A path is relative to where it was typed."""
    typed = Draft(Path.cwd(), indirect=draft.indirect, notes=draft.notes)
    typed.dependencies = [parse_dependency(text, Line(text, OVERRIDE), typed)]
    resolve_paths(typed, catalog.policy.family)
    override, *needs = typed.dependencies
    if override.name == "python":
        raise bad_line(OVERRIDE, "python is not a package", _PYTHON)
    if override.requirement.marker:
        raise bad_line(OVERRIDE, "an override holds on every machine", "Leave out the marker.")
    if not override.named:
        cause = f"{quoted(text)} does not say which package it replaces"
        raise bad_line(OVERRIDE, cause, "Write it as 'NAME @ URL'.")
    draft.dependencies += needs
    typed.dependencies = [override]
    clean(typed, catalog)
    # What would be dropped or renamed in a project's file, such as a version of cuDNN, is meant.
    return next((d for d in typed.dependencies if d.name == override.name), override)


def _replaced(project: Project, name: str, override: Dependency | None) -> Project:
    lines = [d for d in project.dependencies if name in (d.name, package_name(d))]
    others = [d for d in (*project.constraints, *project.indirect) if d.name == name]
    from_conda = [p for p in project.conda if name in _names_of(p)]
    stated = [(d.origin, d.line) for d in (*lines, *others)]
    stated += [(p.origin, f"{p.name} {p.version}".strip()) for p in from_conda]
    outdated = [change(d.origin, "deferred", d.requirement, DEFERRED) for d in lines]
    changes = [c for c in project.changes if c not in outdated]
    changes = [c for c in changes if c.conda_package not in from_conda]
    for origin, text in stated or [(OVERRIDE if override else WITHOUT, name)]:
        changes.append(_change(origin, text, name, override))
    project = replace(
        project,
        dependencies=tuple(d for d in project.dependencies if d not in lines),
        constraints=tuple(d for d in project.constraints if d.name != name),
        indirect=tuple(d for d in project.indirect if d.name != name),
        conda=tuple(p for p in project.conda if p not in from_conda),
        unstated=project.unstated if stated else project.unstated | {name},
        changes=tuple(dict.fromkeys(changes)),
    )
    if override is None:
        return replace(project, excluded=project.excluded | {name})
    return _with_override(project, override, lines, from_conda)


def _with_override(
    project: Project, override: Dependency, lines: list[Dependency], conda: list[CondaDependency]
) -> Project:
    """Put the override where the lines were, with their extras and markers.

    A version adds no package that nothing requires. A URL does, and takes it from conda.
    """
    url = override.requirement.url
    limits = [] if url else [replace(altered(override, extras=set()), extension=False)]
    extras = override.requirement.extras.union(*(d.requirement.extras for d in lines))
    override = altered(override, extras=extras)
    staying = [p for p in conda if canonicalize_name(p.name) == override.name and not url]
    if url or conda != staying:
        new = [override]
    else:
        new = [altered(override, marker=d.requirement.marker) for d in lines]
    deferred = [change(OVERRIDE, "deferred", d.requirement, DEFERRED) for d in new if d.extension]
    return replace(
        project,
        dependencies=(*project.dependencies, *new),
        constraints=(*project.constraints, *limits),
        conda=(*project.conda, *(conda_override(p.name, override) for p in staying)),
        overrides=(*project.overrides, override),
        changes=tuple(dict.fromkeys((*project.changes, *deferred))),
    )


def _names_of(package: CondaDependency) -> set[str]:
    return {canonicalize_name(name) for name in (package.name, pypi_name(package.name)) if name}


def _change(origin: Origin, text: str, name: str, override: Dependency | None) -> Change:
    if override:
        return change(origin, "rewritten", text, f"--override makes it {override.requirement}")
    return change(origin, "dropped", text, f"--without leaves {name} out")
