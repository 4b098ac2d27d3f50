"""Conda's package specs, and the lists that `conda list` and `conda env export` write."""

import re
from dataclasses import dataclass
from pathlib import Path

from envbuilder.project.draft import Line, bad_line, check_length, quoted

_SPEC = re.compile(
    r"(?:(?P<channel>\S+)::)?(?P<name>\w[\w.+-]*)\s*(?P<rest>[^\[\]]*)(?:\[(?P<keys>.*)\])?",
    re.ASCII,
)
_KEY = re.compile(r"""(\w+)\s*=\s*['"]?((?:[^'",]|,(?=[<>=!]))*)""")
_VERSION_AND_BUILD = re.compile(r"(.*?[\w*])(?:\s*=\s*|\s+)([\w.*+]+)")
_CLAUSE = r"(?:[<>=!~]=|[<>=])?[\d*][\w.*+!]*"
_VERSION = re.compile(rf"(?:{_CLAUSE}(?:[,|]{_CLAUSE})*)?", re.ASCII)
_FILE = re.compile(r"(\w+://.*)/[^/]+/([\w.+-]+)-([^-/]+)-([^-/]+)\.(?:conda|tar\.bz2)(?:#.*)?")
_TABLE_ROW = re.compile(r"(\S+)\s+(\d\S*)\s+(\S+)\s+(\S+)")
_SIGNATURE = re.compile(
    r"(?m)^[ \t]*(@EXPLICIT|[\w.-]+=\d[\w.!+]*=[\w.]+[ \t]*$|# packages in environment at )"
)


@dataclass(frozen=True)
class CondaSpec:
    name: str
    version: str
    build: str
    channel: str
    line: Line


def is_conda_list(path: Path, text: str) -> bool:
    return _SIGNATURE.search(text) is not None


def parse_spec(line: Line) -> CondaSpec:
    check_length(line.text, line.origin)
    if match := _FILE.fullmatch(line.text):
        channel, name, version, build = match.groups()
    elif match := _TABLE_ROW.fullmatch(line.text):
        name, version, build, channel = match.groups()
    elif match := _SPEC.fullmatch(line.text):
        name, channel = match["name"], match["channel"] or ""
        keys = dict(_KEY.findall(match["keys"] or ""))
        version, build = _version_and_build(keys.get("version") or match["rest"])
        build = keys.get("build", build)
    if not match or not _VERSION.fullmatch(version) or not re.fullmatch(r"\w[\w.+-]*", name):
        hint = "Write a name and a version, such as numpy=1.24. Packages for pip go under `- pip:`."
        raise bad_line(line.origin, f"{quoted(line.text)} is not a conda package", hint)
    exact = re.fullmatch(r"\d[\w.+!]*", version)
    return CondaSpec(name.lower(), f"=={version}" if exact else version, build, channel, line)


def _version_and_build(text: str) -> tuple[str, str]:
    text = re.sub(r"(?<=[<>=,|])\s+|\s+(?=[,|])", "", text.strip())
    text = re.sub(r"\s+(?=[<>]|!=)", ",", text)
    match = _VERSION_AND_BUILD.fullmatch(text)
    version, build = match.groups() if match else (text, "")
    if re.fullmatch(r"=[\w.*+!]+", version):
        # `=1.2` is any 1.2.x, except before a build string, where it is exact.
        version = version[1:] if build or version.endswith("*") else f"{version[1:]}.*"
    return "" if version == "*" else version, build
