"""Reading a conda-lock file, and the addresses in it."""

import re
from urllib.parse import unquote

import yaml

from envbuilder.lockfile.model import CondaLock, CondaPackage
from envbuilder.util.errors import InputError, redact
from envbuilder.util.files import parse_yaml
from envbuilder.util.shapes import shaped

_REMEDY = "Make it again with `envbuild lock`."
# It names a file in the cache too. Only what conda allows in a version may be percent-encoded.
_ARCHIVE = r"\w(?:[\w.+!=-]|%21|%2[Bb]|%3[Dd])*\.(?:conda|tar\.bz2)"
_PACKAGE = {
    "name": str,
    "version": str,
    "url": re.compile(rf"\w+://[^\s\0\ud800-\udfff]*/[\w.-]+/{_ARCHIVE}"),
    "hash": {"md5": re.compile("[0-9a-f]{32}")},
    "dependencies": dict,
}


def parse(text: str, specs: tuple[str, ...], origin: object) -> CondaLock:
    try:
        document = shaped(parse_yaml(text, origin, _REMEDY), {"package": [_PACKAGE]})
    except ValueError as error:
        raise InputError(f"{origin} is not a conda-lock file: {error}.", _REMEDY) from error
    packages = tuple(
        CondaPackage(p["name"], p["version"], p["url"], p["hash"]["md5"], (*p["dependencies"],))
        for p in document["package"]
    )
    return CondaLock(text, packages, specs)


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
