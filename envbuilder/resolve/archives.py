"""Wheels and source archives that are on this machine."""

import tarfile
import zipfile
import zlib
from pathlib import Path

from packaging.metadata import RawMetadata, parse_email
from packaging.tags import Tag
from packaging.utils import parse_sdist_filename, parse_wheel_filename

from envbuilder.index import File
from envbuilder.util.files import MAX_INPUT_BYTES, file_digest


def local_archives(place: Path, kind: str) -> list[Path]:
    """Return the files of a `--find-links` folder, or all those below an index or a page."""
    if kind == "find-links" and place.is_dir():
        paths = place.glob("*")
    else:
        paths = (place if place.is_dir() else place.parent).rglob("*")
    return sorted(path for path in paths if local_file(path) and path.is_file())


def local_file(path: Path) -> File | None:
    """Return what an index would list for the file, if it is named like a release."""
    try:
        if path.suffix == ".whl":
            _, version, _, tags = parse_wheel_filename(path.name)
        else:
            version, tags = parse_sdist_filename(path.name)[1], frozenset[Tag]()
    except ValueError:
        return None
    return File(path.name, path.as_uri(), version, tags)


def file_sha256(path: Path) -> str:
    return file_digest(path).hex()


def archive_metadata(path: Path) -> RawMetadata | None:
    """Return a wheel's METADATA or a source archive's PKG-INFO, if it has one that can be read."""
    ending = ".dist-info/METADATA" if path.suffix == ".whl" else "/PKG-INFO"

    def is_wanted(name: str) -> bool:
        return name.endswith(ending) and name.removeprefix("./").count("/") == 1

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as zipped:
                for name in filter(is_wanted, zipped.namelist()):
                    with zipped.open(name) as stream:
                        return parse_email(stream.read(MAX_INPUT_BYTES))[0]
            return None
        with tarfile.open(path) as tar:
            for member in tar:
                if member.isfile() and is_wanted(member.name) and (file := tar.extractfile(member)):
                    return parse_email(file.read(MAX_INPUT_BYTES))[0]
    except (
        OSError,
        EOFError,
        RuntimeError,
        ValueError,
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
    ):
        pass
    return None
