"""The digest of what a lock is made from."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from envbuilder.lockfile.locations import portable
from envbuilder.lockfile.manifest import digest
from envbuilder.project.draft import Draft
from envbuilder.project.local import package_folder
from envbuilder.project.model import Dependency, Link, Project
from envbuilder.project.package import packaging_files, read_package
from envbuilder.project.readers.pip import PipReader
from envbuilder.project.versions import to_minor_level
from envbuilder.util.errors import InputError
from envbuilder.util.files import local_path, read_text
from envbuilder.util.redaction import redact

_LISTS = (".txt", ".in", ".pip")


def inputs_digest(project: Project) -> str:
    """Digest what the project asks for, and not how its file is laid out or where it is.

    Of Poetry's alternatives only the last counts, as it does in the locks that people have.
    """
    union = project.python_union

    def line(dependency: Dependency) -> str:
        metadata = list(_metadata(dependency.requirement.url or "", project))
        return json.dumps([*_parts(dependency, project), metadata])

    inputs = {
        "requirements": sorted(set(map(line, project.dependencies))),
        "constraints": sorted(set(map(line, project.constraints))),
        "conda": sorted({f"{d.name} {d.version}" for d in project.conda}),
        "python": str(to_minor_level(union.alternatives[-1]) if union else project.python),
        "links": [_link_parts(link, project) for link in project.links],
    }
    # Each only when given, so that older locks and records still match.
    if project.compiles_at_run_time:
        inputs["flags"] = ["cuda-toolkit"]
    if project.overrides:
        inputs["overrides"] = sorted(map(line, project.overrides))
    if project.excluded:
        inputs["without"] = sorted(project.excluded)
    return digest(redact(json.dumps(inputs), short_tokens=False))


def _link_parts(link: Link, project: Project) -> list[object]:
    parts: list[object] = [link.kind, portable(link.url, project.folder)]
    if link.priority != "first":
        parts += [link.priority, sorted(str(package.requirement) for package in link.packages)]
    return parts


def _parts(dependency: Dependency, project: Project) -> list[object]:
    requirement, union = dependency.requirement, dependency.union
    return [
        dependency.name,
        sorted(requirement.extras),
        str(union.alternatives[-1] if union else requirement.specifier),
        str(requirement.marker),
        portable(requirement.url, project.folder) if requirement.url else "",
        dependency.editable,
        dependency.extension,
    ]


def _metadata(url: str, project: Project) -> Iterator[str]:
    """Digest a local package's packaging files, and the requirements that they include."""
    folder = local_path(url)
    if folder is None:
        return
    folder = package_folder(url, folder)
    yield from (digest(read_text(file)) for file in packaging_files(folder))
    included = {
        json.dumps([dependency.origin.file, *_parts(dependency, project)])
        for dependency in (*_declared(folder), *_mentioned(folder))
    }
    yield from sorted(digest(redact(text, short_tokens=False)) for text in included)


def _declared(folder: Path) -> list[Dependency]:
    """Return the requirements in the files that setuptools is told to read."""
    draft = Draft(folder)
    with suppress(InputError):  # The resolver reports what is wrong with the package.
        package = read_package(packaging_files(folder), folder)
        for lines in (package.requirements, *package.extras.values()):
            PipReader(draft).read([line for line in lines if line.text.startswith("-r ")], folder)
    return draft.dependencies


def _mentioned(folder: Path) -> Iterator[Dependency]:
    """Yield the requirements of any list that is named, since code cannot be followed."""
    words = {
        w for file in packaging_files(folder) for w in re.findall(r"[\w./-]+", read_text(file))
    }
    paths = [folder / word.strip("/") for word in words]
    # `Path.is_dir` raises on a name too long.
    folders = [p for p in paths if p.name.startswith("req") and os.path.isdir(p)]  # noqa: PTH112
    for path in (*paths, *(path for lists in folders for path in lists.glob("*"))):
        if path.suffix in _LISTS and os.path.isfile(path):  # noqa: PTH113
            draft = Draft(folder)
            with suppress(InputError):  # A licence, say.
                PipReader(draft).read_file(path, read_text(path))
                yield from draft.dependencies
