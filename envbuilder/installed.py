"""The packages in an environment, and the files that each of them lists."""

import csv
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from packaging.utils import canonicalize_name

from envbuilder.shapes import SYSTEM_TEXT, fits

SITE_PACKAGES = "Lib/site-packages" if os.name == "nt" else "lib/python3*/site-packages"


class ListedFile(NamedTuple):
    path: str
    """Absolute, and text, since pathlib is slow for 30,000 files. It may be anywhere, or gone."""
    size: int | None


@dataclass(frozen=True)
class Distribution:
    """One installed package. A Python package from conda is there twice, once of each kind."""

    kind: Literal["wheel", "conda"]
    name: str
    version: str
    listing: Path
    """The file that lists the others: a `RECORD`, or a JSON file in `conda-meta`."""
    files: tuple[ListedFile, ...]


def site_folders(prefix: Path) -> list[Path]:
    """Return the `site-packages` folders, without the second names that conda links to them."""
    return [site for site in sorted(prefix.glob(SITE_PACKAGES)) if not site.parent.is_symlink()]


def read_distributions(prefix: Path) -> list[Distribution]:
    """Read what pip, uv and conda have installed. One whose list is damaged has no files."""
    prefix = prefix.absolute()
    found = []
    for site in site_folders(prefix):
        for info in sorted(site.glob("*.dist-info")):
            name, _, version = info.stem.partition("-")
            files = tuple(_wheel_files(info))
            found.append(
                Distribution("wheel", canonicalize_name(name), version, info / "RECORD", files)
            )
    for listing in sorted(prefix.glob("conda-meta/*-*-*.json")):
        name, version, _build = listing.stem.rsplit("-", 2)
        files = tuple(_conda_files(listing, prefix))
        found.append(Distribution("conda", name, version, listing, files))
    return found


def _wheel_files(info: Path) -> Iterator[ListedFile]:
    try:
        rows = list(csv.reader(os.fsdecode(_read(info / "RECORD")).splitlines()))
    except (csv.Error, UnicodeDecodeError):
        return
    site = f"{info.parent}{os.sep}"
    for row in rows:
        if len(row) == 3 and row[0] and "\0" not in row[0]:
            is_size = row[2].isascii() and row[2].isdecimal() and len(row[2]) < 20
            yield ListedFile(os.path.normpath(site + row[0]), int(row[2]) if is_size else None)


def _conda_files(listing: Path, prefix: Path) -> Iterator[ListedFile]:
    try:
        document = json.loads(_read(listing))
        details = document.get("paths_data", {}).get("paths", ())
        sizes = {entry["_path"]: entry.get("size_in_bytes") for entry in details}
        names = [name for name in document["files"] if fits(name, SYSTEM_TEXT)]
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        return
    for name in names:
        size = sizes.get(name)
        path = os.path.normpath(f"{prefix}{os.sep}{name}")
        yield ListedFile(path, size if isinstance(size, int) else None)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes() if path.is_file() else b""  # A device or a pipe may never end.
    except OSError:
        return b""
