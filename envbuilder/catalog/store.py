"""Reading and writing the part of the catalog that a refresh renews."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable
from datetime import date
from functools import cache
from pathlib import Path
from typing import TypeVar

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envbuilder.catalog.catalog import DATA, Catalog
from envbuilder.catalog.model import PLATFORMS, RELEASE, VARIANT, Build, Pair
from envbuilder.util import transaction
from envbuilder.util.errors import InputError, InstallError
from envbuilder.util.files import check_format, parse_toml, read_shipped, read_text

FORMAT = 1
_REMEDY = "Run `envbuild catalog reset` to go back to the catalog that envbuild ships with."
_FACT = re.compile("existence|variant|pythons|targets|cudnn")
_TARGET = re.compile(r"sm_[1-9]\d{1,2}[af]?|gfx[0-9a-f]+", re.ASCII)
_Row = TypeVar("_Row", Build, Pair)


def saved_folder(data_dir: Path) -> Path:
    return data_dir / "catalog"


def load_catalog(data_dir: Path | None = None) -> Catalog:
    """Return the user's saved catalog, unless an upgrade of envbuild has brought a newer one."""
    if data_dir and _current(saved_folder(data_dir), "catalog.toml").is_file():
        saved = saved_folder(data_dir)
        if _header(saved)[0] >= _header(DATA)[0]:
            return read_catalog(saved)
    return read_catalog(DATA)


def read_catalog(folder: Path) -> Catalog:
    checked, torch_index = _header(folder)
    builds = _table(_current(folder, "builds.csv"), parse_build)
    return Catalog(checked, torch_index, builds, _table(_current(folder, "pairs.csv"), _pair))


def write_catalog(catalog: Catalog, folder: Path) -> None:
    """Replace the three files together or not at all, and leave the folder's other files be."""
    texts = {
        "builds.csv": _csv(catalog.builds),
        "pairs.csv": _csv(catalog.pairs),
        "catalog.toml": (
            f"format = {FORMAT}\nchecked = {catalog.checked}\n"
            f"torch-index = {json.dumps(catalog.torch_index)}\n"
        ),
    }
    try:
        with transaction.replacing(folder, texts) as new:
            for name, text in texts.items():
                new.write_bytes(name, text.encode(), durable=True)
    except OSError as error:
        raise InstallError(
            f"Cannot save the catalog in {folder}: {error.strerror}.",
            "Check the folder's permissions and the free space, and try again.",
        ) from error


def staleness_hint(catalog: Catalog, today: date) -> str | None:
    age = (today - catalog.checked).days
    if age <= catalog.policy.stale_after_days:
        return None
    return f"The catalog is {age} days old. `envbuild catalog refresh` finds newer torch releases."


def csv_row(row: Build | Pair) -> dict[str, str]:
    return {name: _cell(value) for name, value in vars(row).items()}


def _identity(row: Build | Pair) -> tuple[Version, str, str]:
    return row.key if isinstance(row, Build) else (row.torch, row.package, "")


def _current(folder: Path, name: str) -> Path:
    """Return where the file is, which after a killed refresh may be aside."""
    return transaction.Transaction(folder).before(name)


def _read(path: Path) -> str:
    return read_shipped(path) if path.parent == DATA else read_text(path)


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, SpecifierSet):  # Lower bound first, as people write them.
        return ",".join(sorted(map(str, value), reverse=True))
    return " ".join(value) if isinstance(value, tuple) else str(value)


def _csv(rows: Iterable[Build | Pair]) -> str:
    first, *rest = map(csv_row, sorted(rows, key=_identity))
    text = io.StringIO()
    writer = csv.DictWriter(text, list(first), lineterminator="\n")
    writer.writeheader()
    writer.writerows([first, *rest])
    return text.getvalue()


def _header(folder: Path) -> tuple[date, str]:
    path = _current(folder, "catalog.toml")
    try:
        header = parse_toml(_read(path), path)
    except InputError as error:
        raise InputError(error.message, _REMEDY) from error
    check_format(path, header.get("format"), FORMAT, _REMEDY)
    checked, torch_index = header.get("checked"), header.get("torch-index")
    if type(checked) is not date or not isinstance(torch_index, str) or "://" not in torch_index:
        raise InputError(f"{path} needs a date, `checked`, and a URL, `torch-index`.", _REMEDY)
    return checked, torch_index


def _table(path: Path, parse: Callable[[dict[str, str]], _Row]) -> tuple[_Row, ...]:
    try:
        reader = csv.reader(io.StringIO(_read(path)), skipinitialspace=True, strict=True)
    except InputError as error:
        raise InputError(error.message, _REMEDY) from error
    lines = ([cell.strip() for cell in line] for line in reader if "".join(line).strip())
    rows: dict[object, _Row] = {}
    try:
        names = [name.lower() for name in next(lines, [])]
        if names and "torch" not in names:
            raise ValueError("the first row is not the column names, with commas between them")
        for cells in lines:
            if len(cells) != len(names):
                raise ValueError("the row and the header have different numbers of cells")
            row = parse(dict(zip(names, cells, strict=True)))
            if rows.setdefault(_identity(row), row) is not row:
                raise ValueError("the row repeats an earlier one")
    except KeyError as error:
        raise InputError(f"{path} has no column {error}.", _REMEDY) from error
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}:{reader.line_num}: {error}.", _REMEDY) from error
    if not rows:
        raise InputError(f"{path} has no rows.", _REMEDY)
    return tuple(rows.values())


@cache  # Most cells repeat from row to row.
def _words(
    cell: str, pattern: re.Pattern[str] = RELEASE, kind: str = "a version like 3.12"
) -> tuple[str, ...]:
    words = tuple(cell.split())
    for word in words:
        if not pattern.fullmatch(word):
            raise ValueError(f"{word!r} is not {kind}")
    return words


@cache
def _version(cell: str) -> str:
    if cell and not RELEASE.fullmatch(cell):
        raise ValueError(f"{cell!r} is not a version like 3.12")
    return cell


def _switch(cell: str) -> bool:
    if cell.lower() not in ("yes", "no"):
        raise ValueError(f"{cell!r} is neither yes nor no")
    return cell.lower() == "yes"


def parse_build(row: dict[str, str]) -> Build:
    if row["platform"] not in PLATFORMS or not VARIANT.fullmatch(row["variant"]):
        raise ValueError(f"{row['variant']!r} on {row['platform']!r} is not a kind of build")
    return Build(
        torch=Version(row["torch"]),
        platform=row["platform"],
        variant=row["variant"],
        released=date.fromisoformat(row["released"]),
        index_version=row["index_version"] and str(Version(row["index_version"])),
        index_pythons=_words(row["index_pythons"]),
        pypi_pythons=_words(row["pypi_pythons"]),
        min_os=_version(row["min_os"]),
        targets=_words(row["targets"], _TARGET, "a GPU target like sm_86 or gfx1100"),
        cudnn=_version(row["cudnn"]),
        official=_switch(row["official"]),
        inferred=_words(row["inferred"], _FACT, "a fact that can be inferred"),
        sources=tuple(row["sources"].split()),
    )


def _pair(row: dict[str, str]) -> Pair:
    return Pair(
        torch=Version(row["torch"]),
        package=canonicalize_name(row["package"], validate=True),
        specifier=SpecifierSet(row["specifier"]),
        pythons=_words(row["pythons"]),
        inferred=_switch(row["inferred"]),
        sources=tuple(row["sources"].split()),
    )
