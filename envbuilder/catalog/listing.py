"""What the indexes list, grouped as the catalog groups it. No wheel is opened here."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

from packaging.tags import Tag
from packaging.version import Version

from envbuilder.catalog.catalog import Catalog
from envbuilder.catalog.model import LINUX, LINUX_ARM, MACOS, WINDOWS, dotted, numbers
from envbuilder.index import File

_PLATFORMS = {
    LINUX: re.compile(r"(many)?linux\w*_x86_64"),
    LINUX_ARM: re.compile(r"(many)?linux\w*_aarch64"),
    WINDOWS: re.compile(r"win_amd64"),
    MACOS: re.compile(r"macosx_\w+_arm64"),
}
_CPYTHON = re.compile(r"cp(3)(\d{1,2})")
_OS_VERSION = re.compile(r"(?:manylinux|macosx)_(\d{1,4})_(\d{1,4})_")


@dataclass(frozen=True)
class Offer:
    """The wheels of one version for one platform, on one page."""

    version: Version
    platform: str
    files: tuple[File, ...]

    @property
    def release(self) -> Version:
        return Version(self.version.public)

    @property
    def available(self) -> list[File]:
        return [file for file in self.files if not file.yanked]

    @property
    def sample(self) -> File:
        """The wheel that stands for them all: they differ only in their Python."""
        return max(self.available, key=lambda file: file.name)

    @property
    def pythons(self) -> tuple[str, ...]:
        """The Pythons that have a wheel; empty when one wheel serves every Python."""
        return _pythons(self.available)

    @property
    def withdrawn(self) -> set[str]:
        """The Pythons whose wheels have all been yanked."""
        return set(_pythons(self.files)) - set(self.pythons)

    @property
    def uploaded(self) -> date | None:
        return min((file.uploaded for file in self.files if file.uploaded), default=None)

    @property
    def min_os(self) -> str:
        """The oldest glibc or macOS that takes every one of the wheels, if their tags tell."""
        floors = [min(map(_os_floor, file.tags)) for file in self.available]
        return dotted(max(floors, default=()))


def offers(files: Iterable[File]) -> list[Offer]:
    """Group the final releases for the catalog's platforms, oldest first."""
    groups: dict[tuple[Version, str], list[File]] = {}
    for file in files:
        free_threaded = any(tag.abi.endswith("t") for tag in file.tags)
        if file.version.is_prerelease or free_threaded:
            continue
        for platform, pattern in _PLATFORMS.items():
            if any(pattern.fullmatch(tag.platform) for tag in file.tags):
                groups.setdefault((file.version, platform), []).append(file)
    return [Offer(*key, tuple(groups[key])) for key in sorted(groups)]


def belongs_to(variant: str, offer: Offer, catalog: Catalog) -> bool:
    """Tell whether wheels on a variant's page are of that variant: it can list any other's."""
    if offer.version.local:
        return offer.version.local == variant
    if offer.platform == MACOS:
        return variant == "cpu"
    # Only old releases go without a label elsewhere, and the catalog knows which.
    known = catalog.build(offer.release, offer.platform, variant)
    return known is not None and known.index_version == str(offer.version)


def sorted_pythons(pythons: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(pythons), key=numbers))


def _pythons(files: Iterable[File]) -> tuple[str, ...]:
    pythons = []
    for file in files:
        for tag in file.tags:
            if tag.abi != "abi3" and (match := _CPYTHON.fullmatch(tag.interpreter)):
                pythons.append(".".join(match.groups()))
    return sorted_pythons(pythons)


def _os_floor(tag: Tag) -> tuple[int, ...]:
    if match := _OS_VERSION.match(tag.platform):
        return int(match[1]), int(match[2])
    # `linux` promises nothing, and torch put `manylinux1` on wheels that need a far newer glibc.
    return (2, 17) if tag.platform.startswith("manylinux2014") else ()
