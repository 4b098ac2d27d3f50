"""Who publishes wheels of extensions, at which addresses, and for which builds of torch."""

import csv
import re
from dataclasses import dataclass
from datetime import date
from fnmatch import fnmatchcase
from functools import cache
from urllib.parse import unquote

import msgspec
from packaging.specifiers import SpecifierSet

from envbuilder.catalog.model import MACOS, Build, numbers
from envbuilder.project.marks import has_cxx11_abi
from envbuilder.project.model import Link
from envbuilder.project.tables import DATA, table
from envbuilder.util.errors import InputError
from envbuilder.util.files import read_shipped
from envbuilder.util.redaction import redact


@dataclass(frozen=True)
class Published:
    """A row of `extension_wheels.csv`: wheels that a publisher is known to have."""

    publisher: str
    versions: SpecifierSet
    since: date | None
    torch: tuple[tuple[int, ...], ...]
    variants: tuple[str, ...]
    cuda: str
    pythons: tuple[tuple[int, ...], ...]
    """The oldest and the newest, if they are known."""
    platforms: tuple[str, ...]

    @property
    def version(self) -> str:
        """The one release that a row of the `file` layout is about."""
        return str(self.versions).removeprefix("==")

    def is_for(self, build: Build, python: str) -> bool:
        release = build.torch.release
        return (
            (release[:2] in self.torch or release in self.torch)
            and build.platform in self.platforms
            and any(fnmatchcase(_variant(build), pattern) for pattern in self.variants)
            and (not self.pythons or self.pythons[0] <= numbers(python) <= self.pythons[-1])
        )


@dataclass(frozen=True)
class Publisher:
    """An entry of `publishers.toml`, which explains the fields."""

    name: str
    title: str
    base: str
    packages: tuple[str, ...] = ()
    page: str = ""
    pattern: str = ""
    file: str = ""
    index: str = ""

    def page_url(self, build: Build, python: str, beside: str = "") -> str:
        """Return the build's page, or nothing for a kind of build that has none.

        It is on the same host as the page `beside`, if one is given.
        """
        if build.accelerator not in ("cpu", "cuda"):
            return ""
        page = self.page.format(**_values(build, python))
        return re.sub(self.pattern, page, beside) if beside else self.base + page

    def file_url(self, row: Published, build: Build, python: str) -> str:
        tag = "cp" + python.replace(".", "")
        return self.base + self.file.format(
            **_values(build, python),
            version=row.version,
            cuda=row.cuda,
            abi=str(has_cxx11_abi(build.torch, build.variant)).upper(),
            tags=f"{tag}-{tag}{'m' * (python == '3.7')}-{build.platform.replace('-', '_')}",
        )

    def index_url(self, build: Build) -> str:
        return (self.base + self.index).replace("{variant}", build.variant)


def _variant(build: Build) -> str:
    return "cpu" if build.platform == MACOS else build.variant


def _values(build: Build, python: str) -> dict[str, object]:
    return {
        "major": build.torch.major,
        "minor": build.torch.minor,
        "micro": build.torch.micro,
        "variant": _variant(build),
        "python": python.replace(".", ""),
    }


@cache
def publishers() -> tuple[Publisher, ...]:
    return msgspec.convert(table("publishers")["publishers"], tuple[Publisher, ...])


def publisher_of(package: str) -> Publisher | None:
    """Return the package's own publisher of wheels."""
    return next((publisher for publisher in publishers() if package in publisher.packages), None)


def publisher_of_page(link: Link) -> Publisher | None:
    """Return the publisher that lays its pages out as this link is."""
    for publisher in publishers():
        if publisher.pattern and not link.packages and re.search(publisher.pattern, link.url):
            return publisher
    return None


def is_from_own_publisher(package: str, url: str) -> bool:
    publisher = publisher_of(package)
    return publisher is not None and url.startswith(publisher.base) and ".." not in unquote(url)


def third_parties() -> list[Publisher]:
    return [publisher for publisher in publishers() if not publisher.packages]


def third_party(setting: str) -> Publisher:
    """Return the publisher that the setting `wheel-index` stands for."""
    if "://" in setting:
        return Publisher(name="", title=redact(setting), base=setting)
    for publisher in third_parties():
        if publisher.name == setting:
            return publisher
    known = " or ".join(publisher.name for publisher in third_parties())
    raise InputError(f"wheel-index cannot be {setting!r}.", f"Give an index's URL, or {known}.")


def mirrored(text: str, mirror: str | None) -> str:
    """Return the text with each publisher's address replaced by its place on the mirror."""
    for base in {publisher.base for publisher in publishers()} if mirror else ():
        text = text.replace(base, f"{mirror}/{base.removeprefix('https://')}")
    return text


def unmirrored(url: str, mirror: str | None) -> str:
    """Return the publisher's address for one on the mirror, whatever credentials that has."""
    if not mirror:
        return url
    place = re.sub(r"^\w+://([^/]*@)?", "", mirror)
    original = re.sub(rf"^\w+://([^/]*@)?{re.escape(place)}/", "https://", url)
    return original if mirrored(original, mirror) != original else url


@cache
def published(package: str) -> tuple[Published, ...]:
    """Return the package's rows, of every publisher."""
    rows = []
    for row in csv.DictReader(read_shipped(DATA / "extension_wheels.csv").splitlines()):
        if row["package"] == package:
            rows.append(
                Published(
                    publisher=row["publisher"],
                    versions=SpecifierSet(row["versions"]),
                    since=date.fromisoformat(row["since"]) if row["since"] else None,
                    torch=tuple(map(numbers, row["torch"].split())),
                    variants=tuple(row["variants"].split()),
                    cuda=row["cuda"],
                    pythons=tuple(numbers(end) for end in row["pythons"].split("-") if end),
                    platforms=tuple(row["platforms"].split()),
                )
            )
    return tuple(rows)
