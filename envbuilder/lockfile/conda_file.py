"""Reading a conda-lock file, and the addresses in it."""

from typing import Annotated
from urllib.parse import unquote

import msgspec
import yaml

from envbuilder.lockfile.model import CondaLock, CondaPackage
from envbuilder.util.errors import InputError
from envbuilder.util.files import parse_yaml
from envbuilder.util.redaction import redact
from envbuilder.util.schema import matching

_REMEDY = "Make it again with `envbuild lock`."
# It names a file in the cache too. Only what conda allows in a version may be percent-encoded.
_ARCHIVE = r"\w(?:[\w.+!=-]|%21|%2[Bb]|%3[Dd])*\.(?:conda|tar\.bz2)"


class _Hash(msgspec.Struct):
    md5: Annotated[str, matching("[0-9a-f]{32}")]


class _Entry(msgspec.Struct):
    name: str
    version: str
    url: Annotated[str, matching(rf"\w+://[^\s\0\ud800-\udfff]*/[\w.-]+/{_ARCHIVE}")]
    hash: _Hash
    dependencies: dict[str, object]


class _CondaLockFile(msgspec.Struct):
    package: list[_Entry]


def parse(text: str, specs: tuple[str, ...], origin: object) -> CondaLock:
    try:
        entries = msgspec.convert(parse_yaml(text, origin, _REMEDY), _CondaLockFile).package
    except ValueError as error:
        raise InputError(f"{origin} is not a conda-lock file: {error}.", _REMEDY) from error
    packages = (
        CondaPackage(e.name, e.version, e.url, e.hash.md5, (*e.dependencies,)) for e in entries
    )
    return CondaLock(text, tuple(packages), specs)


def archive_name(package: CondaPackage) -> str:
    return unquote(package.url.rpartition("/")[2])


def plain_url(url: str) -> str:
    """Return the URL as conda matches it with its cache: no credentials, and the name decoded."""
    folder, _, archive = redact(url).rpartition("/")
    return f"{folder}/{unquote(archive)}"


def url_in(channel: str, url: str) -> str:
    """Return the address of the same package in another channel."""
    _, subdir, archive = url.rsplit("/", 2)
    return f"{channel}/{subdir}/{archive}"


def with_channel(text: str, channel: str) -> str:
    """Return conda-lock's output with this as its channel, and every package's."""
    document = yaml.safe_load(text)
    document["metadata"]["channels"] = [{"url": channel, "used_env_vars": []}]
    for package in document["package"]:
        package["url"] = url_in(channel, package["url"])
    return yaml.safe_dump(document, sort_keys=False)
