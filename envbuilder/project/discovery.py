"""Finding the file that states a project's dependencies."""

import re
from collections.abc import Callable
from pathlib import Path

from envbuilder.project.formats import DEPENDENCIES_KEY, FILE_NAMES
from envbuilder.project.package import PACKAGING_FILES, read_packaging_file
from envbuilder.project.readers.pip import logical_lines
from envbuilder.util.errors import InputError
from envbuilder.util.files import read_text

_LIKELY = re.compile(r"(?i).*(req|deps|depend|packages|spec-?file|env).*\.(txt|in|pip)|.*\.ya?ml")
_SECONDARY = re.compile(r"(?i)(?<![a-z])(dev|docs?|tests?|lint|ci|optional|extras?)(?![a-z])")
_FOR_CPU = re.compile(r"(?i)(?<![a-z])(cpu|no[-_]?(gpu|cuda))")
_FOR_GPU = re.compile(r"(?i)(?<![a-z])(gpu|cuda|cu\d)")
# Helm charts and Dart packages also have a `dependencies` key.
_OTHER_YAML = re.compile(r"(?m)^(apiVersion|dev_dependencies|lockfileVersion):")


def dependency_files(folder: Path) -> list[Path]:
    """Return the files of a folder that declare dependencies, the one to read first."""
    try:
        paths = [path for path in folder.iterdir() if _is_likely(path.name) and path.is_file()]
        paths += [path for path in folder.glob("requirements/*.txt") if path.is_file()]
    except OSError as error:
        raise InputError(
            f"Cannot read {folder}: {error.strerror}.", "Check its permissions."
        ) from error

    def rank(path: Path) -> tuple[int, bool, bool, int, str]:
        name = path.name.lower() if path.parent == folder else ""
        place = FILE_NAMES.index(name) if name in FILE_NAMES else len(FILE_NAMES)
        return place, bool(_SECONDARY.search(path.name)), not name, len(path.name), path.name

    return [path for path in sorted(paths, key=rank) if _declares(path, folder)]


def file_to_read(files: list[Path], has_gpu: Callable[[], bool]) -> Path:
    """Return the first file or, if that is for the other kind of machine, its counterpart."""
    kinds = [_hardware(path) for path in files]
    if not kinds[0] or not {"cpu", "gpu"} <= set(kinds):
        return files[0]
    return files[kinds.index("gpu" if has_gpu() else "cpu")]


def _is_likely(name: str) -> bool:
    return name.lower() in FILE_NAMES or _LIKELY.fullmatch(name) is not None


def _hardware(path: Path) -> str | None:
    if _FOR_CPU.search(path.name):
        return "cpu"
    return "gpu" if _FOR_GPU.search(path.name) else None


def _declares(path: Path, folder: Path) -> bool:
    conventional = path.name.lower() in FILE_NAMES
    try:
        if path.name.lower() in PACKAGING_FILES:
            package = read_packaging_file(path, folder)
            return bool(package.requirements or "" in package.computed)
        text = read_text(path)
    except InputError:
        return conventional  # If it is the one to read, its error is shown then.
    lines = logical_lines(text, path.name)
    if path.suffix.lower() in (".yml", ".yaml") and not conventional:
        return bool(DEPENDENCIES_KEY.search(text)) and not _OTHER_YAML.search(text)
    return not path.name.startswith(".") and next(lines, None) is not None
