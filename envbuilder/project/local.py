"""Requirements that are paths: what they are called, what they need, and whether they exist."""

import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet

from envbuilder.project.cleanup import is_known_extension
from envbuilder.project.draft import Draft, PackageMetadata, bad_line, check_count, quoted, relative
from envbuilder.project.model import Dependency
from envbuilder.project.package import base_lines, extra_lines, packaging_files, read_package
from envbuilder.project.readers.pip import PipReader
from envbuilder.project.requirement import altered, archive_release
from envbuilder.project.tables import names, reason_to_drop
from envbuilder.util.errors import InputError
from envbuilder.util.files import local_path

_BUILD_FOLDER = re.compile(r"_\d{13}/work(/|$)")  # Where conda builds a package.


def resolve_paths(draft: Draft, family: list[str], replaced: Collection[str] = ()) -> None:
    """Name each local package, and add those of its requirements that bear on torch.

    A package that is about to be `replaced` adds none, and need not exist.
    """
    stated = {str(dependency.requirement) for dependency in draft.dependencies}
    resolved = []
    for dependency in draft.dependencies:
        path = local_path(dependency.requirement.url)
        is_torchs = dependency.named and dependency.name in family
        if path is None or is_torchs or dependency.name in replaced:
            resolved.append(dependency)
        elif os.path.isdir(path):  # noqa: PTH112 - `Path.is_dir` raises on a name too long
            package, needs = _folder(dependency, path, draft)
            resolved.append(package)
            if package.name in replaced:
                continue
            _add_indirect(needs, draft, replaced)
            for need in needs:
                if _bears_on_torch(need, family) and str(need.requirement) not in stated:
                    resolved.append(need)
        elif os.path.lexists(path):
            resolved.append(replace(dependency, editable=False))
        else:
            resolved.append(_missing(dependency, path, draft))
    draft.dependencies = resolved


def _bears_on_torch(dependency: Dependency, family: list[str]) -> bool:
    tied = names("packages", "tied-to-torch")
    return dependency.name in family or dependency.name in tied or is_known_extension(dependency)


def _folder(
    dependency: Dependency, path: Path, draft: Draft
) -> tuple[Dependency, list[Dependency]]:
    """Return the folder under its real name, and its own requirements."""
    path = package_folder(dependency.requirement.url or "", path)
    shown, files = relative(path, draft.root), packaging_files(path)
    if not any(path.glob("*")):
        hint = "If it is a git submodule, run: git submodule update --init --recursive"
        raise bad_line(dependency.origin, f"the folder {shown} is empty", hint)
    if not files:
        raise bad_line(dependency.origin, f"the folder {shown} has no pyproject.toml or setup.py")
    for file in files:
        draft.note_file(file, dependency.origin)
    package = read_package(files, draft.root)
    if re.fullmatch(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", package.name, re.ASCII):
        dependency = replace(altered(dependency, name=package.name), named=True)
    needs = _needs(package, dependency, path, draft)
    return replace(dependency, extension=package.imports_torch), needs


def package_folder(url: str, path: Path) -> Path:
    """Return the folder that holds the packaging files of the package at a local URL."""
    inner = re.search(r"[#&]subdirectory=([\w./-]+)", url)
    return path / inner[1] if inner else path


def stated_needs(
    package: PackageMetadata, extras: Iterable[str], folder: Path, draft: Draft
) -> list[Dependency]:
    """Return a local package's requirements: those of the extras, or with none its own."""
    inner = Draft(draft.root, outside=draft.outside, base=folder)
    PipReader(inner).read(extra_lines(package, extras) if extras else base_lines(package), folder)
    return inner.dependencies


def _add_indirect(needs: list[Dependency], draft: Draft, replaced: Collection[str]) -> None:
    """Record a local package's requirements, and those of the local packages among them."""
    seen = {str(need.requirement) for need in draft.indirect}
    waiting = list(needs)
    while waiting:
        need = waiting.pop(0)
        draft.indirect.append(need)
        check_count(len(draft.indirect), need.origin)
        path = None if need.name in replaced else local_path(need.requirement.url)
        if path and os.path.isdir(path) and str(need.requirement) not in seen:  # noqa: PTH112
            seen.add(str(need.requirement))
            with suppress(InputError):  # The resolver reports what is wrong with the package.
                waiting += _folder(need, path, draft)[1]


def _needs(
    package: PackageMetadata, dependency: Dependency, path: Path, draft: Draft
) -> list[Dependency]:
    needs: list[Dependency] = []
    try:
        needs += stated_needs(package, (), path, draft)
        if extras := sorted(dependency.requirement.extras):
            needs += stated_needs(package, extras, path, draft)
    except InputError as error:
        cause = draft.without_outside_text(error).message
        draft.notes.append(f"What {dependency.name} needs is left to the resolver. {cause}")
    marker = dependency.requirement.marker
    return [
        altered(need, marker=marker) if marker and not need.requirement.marker else need
        for need in needs
    ]


def _missing(dependency: Dependency, path: Path, draft: Draft) -> Dependency:
    """Refuse a path that does not exist, or read one on the author's machine as a name."""
    in_project = path.is_relative_to(draft.root) and not _BUILD_FOLDER.search(path.as_posix())
    if in_project or not dependency.named:
        shown = relative(path, draft.root) if in_project else str(path)
        for name in dependency.variables:
            shown = shown.replace(os.environ[name], f"${{{name}}}")
        raise bad_line(
            dependency.origin,
            f"{quoted(shown)} does not exist",
            "Correct the path. For a git submodule, run: git submodule update --init --recursive",
        )
    # The number in a build folder's name is a time. Only a wheel's name has the version.
    release = archive_release(path.as_uri()) if path.suffix == ".whl" else None
    versions = SpecifierSet(f"=={release[1].partition('+')[0]}" if release else "")
    new = replace(altered(dependency, url=None, specifier=versions), editable=False)
    if not reason_to_drop("packages", new.name):
        reason = f"the path is on the author's machine; read as {new.requirement}"
        draft.change(new.origin, "rewritten", dependency.requirement, reason)
    return new
