"""Which Pythons a project says that it runs on."""

import re
from pathlib import Path

from packaging.specifiers import SpecifierSet

from envbuilder.project.draft import Draft, Line, bad_line, quoted
from envbuilder.project.model import Origin, VersionUnion
from envbuilder.project.package import packaging_files, read_package
from envbuilder.project.readers.pip import logical_lines
from envbuilder.project.versions import overlap, to_minor_level, translated
from envbuilder.util.errors import InputError
from envbuilder.util.files import read_text

_PIN_FILE = ".python-version"


def stated_python(
    draft: Draft, folder: Path | None
) -> tuple[SpecifierSet, Origin | None, VersionUnion | None]:
    """Return the Pythons of the file that was read, or else of the packaging files.

    A `.python-version` that agrees narrows them.
    """
    line = draft.python
    if folder and not line:
        line = _of_package(folder)
    versions, origin, union = SpecifierSet(), None, None
    if line:
        versions, origin, union = _loosened(line, draft), line.origin, line.union
    pin = _pin(folder / _PIN_FILE, draft) if folder else None
    if pin and overlap(versions, SpecifierSet(pin.text)):
        return _loosened(pin, draft), pin.origin, None
    if pin:
        draft.change(pin.origin, "dropped", pin.written, f"{origin} asks for Python {versions}")
    return versions, origin if versions else None, union


def _of_package(folder: Path) -> Line | None:
    try:
        line = read_package(packaging_files(folder), folder).python
    except InputError:  # These files were not chosen, so their faults must not stop the plan.
        return None
    return line if line and translated(line.text) is not None else None


def _pin(path: Path, draft: Draft) -> Line | None:
    line = next(logical_lines(read_text(path), path.name), None) if path.is_file() else None
    if line is None:
        return None
    if match := re.match(r"(?i)(?:c?python[-@]?)?(\d\.\d{1,3})(\.\d{1,3})?", line.text, re.ASCII):
        text = f"=={match[1]}{match[2] or '.*'}"
        return Line(text, line.origin, written=line.text)
    draft.note_file(path)
    text = "its first line" if path.name in draft.outside else line.text
    draft.change(line.origin, "dropped", text, "it is not a version of Python")
    return None


def _loosened(line: Line, draft: Draft) -> SpecifierSet:
    exact = translated(line.text)
    if exact is None:
        cause = f"{quoted(line.text)} is not a constraint on Python's version"
        raise bad_line(line.origin, cause, "Write it like >=3.9.")
    versions = to_minor_level(exact)
    if versions != exact and re.search(r"\d\.\d+\.\d", line.text):
        reason = f"any patch release will do; read as Python {versions}"
        draft.change(line.origin, "rewritten", f"python{line.text}", reason)
    return versions
