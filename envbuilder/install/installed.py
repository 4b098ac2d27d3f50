"""The packages in an environment, and the files that each of them lists."""

import base64
import csv
import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from packaging.utils import canonicalize_name

from envbuilder.util.shapes import SYSTEM_TEXT

FOLDER = ".envbuild"
"""Where envbuild keeps its own files in an environment."""
SITE_PACKAGES = "Lib/site-packages" if os.name == "nt" else "lib/python3*/site-packages"


class ListedFile(NamedTuple):
    path: str
    """Absolute, and text, since pathlib is slow for 30,000 files. It may be anywhere, or gone."""
    size: int | None
    name: str
    """As the list has it."""
    sha256: str
    """In hexadecimal or in base64, as the list has it. Empty if it has none."""

    def has_its_hash(self) -> bool:
        if not os.path.isfile(self.path):  # noqa: PTH113 - never raises
            return False
        digest = hashlib.sha256()
        try:
            with Path(self.path).open("rb") as file:
                while chunk := file.read(2**20):
                    digest.update(chunk)
        except OSError:
            return False
        encoded = base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
        return self.sha256 in (digest.hexdigest(), encoded)


@dataclass(frozen=True)
class Distribution:
    """One installed package. A Python package from conda is there twice, once of each kind."""

    kind: Literal["wheel", "conda"]
    name: str
    version: str
    listing: Path
    """The file that lists the others: a `RECORD`, or a JSON file in `conda-meta`."""
    files: tuple[ListedFile, ...]
    depends: tuple[str, ...] = ()
    """A conda package's dependencies, as conda writes them."""

    @property
    def key(self) -> str:
        """Its name and version as the installer writes them, which no other package here has."""
        return self.listing.stem if self.kind == "conda" else self.listing.parent.stem

    @property
    def paths(self) -> list[str]:
        """Those of all its files, the list itself included."""
        return [str(self.listing), *(file.path for file in self.files)]

    def metadata(self, name: str) -> str:
        """Return the text of a file in a wheel's `.dist-info` folder, or an empty one."""
        return _read(self.listing.with_name(name)).decode(errors="replace")


def site_folders(prefix: Path) -> list[Path]:
    """Return the `site-packages` folders, without the second names that conda links to them."""
    return [site for site in sorted(prefix.glob(SITE_PACKAGES)) if not site.parent.is_symlink()]


def read_distributions(prefix: Path) -> list[Distribution]:
    """Read what pip, uv and conda have installed. One whose list is damaged has no files."""
    prefix = prefix.absolute()
    found: list[Distribution] = []
    for site in site_folders(prefix):
        found += _wheels(site)
    return [*found, *_conda_packages(prefix)]


def wheel_names(prefix: Path) -> set[str]:
    """Return the names of the Python packages that are installed, by whichever installer."""
    return {name for site in site_folders(prefix) for name in versions_in(site)}


def read_site(site: Path) -> list[Distribution]:
    """Read the wheels in any folder of packages, and those of the conda prefix around it."""
    prefixes = site.parents[1:2] if os.name == "nt" else site.parents[2:3]
    return [*_wheels(site), *(package for p in prefixes for package in _conda_packages(p))]


def versions_in(folder: Path) -> dict[str, str]:
    """Return the version of each package in a folder of the import path, however it got there."""
    try:
        entries = [folder, *sorted(folder.iterdir())]
    except OSError:
        entries = [folder]  # An egg may be a zip file.
    versions: dict[str, str] = {}
    for entry in entries:
        if entry.suffix in (".dist-info", ".egg-info", ".egg"):
            name, version = (*entry.stem.split("-"), "")[:2]
            # An uninstallation that was cut short may leave the folder behind.
            if entry.suffix != ".dist-info" or os.path.isfile(entry / "METADATA"):  # noqa: PTH113
                versions[canonicalize_name(name)] = version
    return versions


def _wheels(site: Path) -> Iterator[Distribution]:
    for info in sorted(site.glob("*.dist-info")):
        name, _, version = info.stem.partition("-")
        files = tuple(_wheel_files(info))
        yield Distribution("wheel", canonicalize_name(name), version, info / "RECORD", files)


def _conda_packages(prefix: Path) -> Iterator[Distribution]:
    for listing in sorted(prefix.glob("conda-meta/*-*-*.json")):
        name, version, _build = listing.stem.rsplit("-", 2)
        try:
            document = json.loads(_read(listing))
            files = tuple(_conda_files(document, prefix))
            depends = tuple(line for line in document.get("depends", ()) if isinstance(line, str))
        except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
            files, depends = (), ()
        yield Distribution("conda", name, version, listing, files, depends)


def _wheel_files(info: Path) -> Iterator[ListedFile]:
    try:
        rows = list(csv.reader(os.fsdecode(_read(info / "RECORD")).splitlines()))
    except (csv.Error, UnicodeDecodeError):
        return
    site = f"{os.path.normpath(info.parent)}{os.sep}"
    for row in rows:
        if len(row) == 3 and row[0] and "\0" not in row[0]:
            is_size = row[2].isascii() and row[2].isdecimal() and len(row[2]) < 20
            sha256 = row[1][7:] if row[1].startswith("sha256=") else ""
            yield ListedFile(
                _joined(site, row[0]), int(row[2]) if is_size else None, row[0], sha256
            )


def _conda_files(document: Any, prefix: Path) -> Iterator[ListedFile]:
    details = document.get("paths_data", {}).get("paths", ())
    entries = {entry["_path"]: entry for entry in details}
    folder = f"{os.path.normpath(prefix)}{os.sep}"
    for name in document["files"]:
        if not isinstance(name, str) or not SYSTEM_TEXT.fullmatch(name):
            continue
        entry = entries.get(name, {})
        size = entry.get("size_in_bytes")
        sha256 = entry.get("sha256_in_prefix") if entry.get("path_type") != "softlink" else None
        yield ListedFile(
            _joined(folder, name), size if isinstance(size, int) else None, name, str(sha256 or "")
        )


def _joined(folder: str, name: str) -> str:
    is_plain = os.sep == "/" and "./" not in name and name[:1] != "/" and name[-1:] not in "./"
    return folder + name if is_plain else os.path.normpath(folder + name)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes() if path.is_file() else b""  # A device or a pipe may never end.
    except OSError:
        return b""
