"""What of the user's a project would send to the servers that it chooses."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from envbuilder.project.model import FLAG, Origin, Project
from envbuilder.util.redaction import redact

_SHORTEST_HIDDEN = 4
_SEPARATORS = re.compile(r"[-_.]+")


@dataclass(frozen=True)
class Disclosure:
    """A variable, or a file outside the project, and the hosts that would learn its content."""

    kind: Literal["variable", "file"]
    name: str
    origin: Origin
    """The line that takes it in."""
    hosts: tuple[str, ...]
    secrets: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """Each text that no output may hold, with what to write in its place."""

    def __str__(self) -> str:
        what = "the value of" if self.kind == "variable" else "the content of"
        return f"{self.origin} sends {what} {self.name} to {' and '.join(self.hosts)}."


def disclosures(project: Project) -> list[Disclosure]:
    """Return what would reach a host that the project chose, in a URL or as a package's name."""
    asked = [link.url for link in project.links if link.kind == "index"]
    asked += [a.url for a in project.addresses if a.setting in ("index-url", "wheel-index")]
    indexes = tuple(dict.fromkeys(filter(None, map(host_of, asked))))
    dependencies = (*project.dependencies, *project.constraints, *project.indirect)
    found: list[Disclosure] = []
    for link in project.links:
        found += in_url(link.url, link.origin, link.variables)
    for address in project.addresses:
        if address.setting == "conda-channel":  # Only this setting has them filled in.
            found += in_url(address.url, Origin(address.file), conda_variables(address.url))
    for dependency in dependencies:
        if url := dependency.requirement.url:
            found += in_url(url, dependency.origin, dependency.variables)
        elif indexes:
            found += [_variable(name, dependency.origin, indexes) for name in dependency.variables]
    for name, file in project.outside.items():
        lines = [d for d in dependencies if d.origin.file == name]
        if indexes and lines:
            secrets = tuple((d.name, _placeholder(d.origin)) for d in lines)
            found.append(Disclosure("file", str(file.path), file.origin, indexes, secrets))
    return [one for one in dict.fromkeys(found) if one.origin != FLAG]


def in_url(url: str, origin: Origin, filled_in: Iterable[str] = ()) -> Iterator[Disclosure]:
    """Yield the variables that are in the URL already, and those that an installer would put in."""
    host = host_of(url)
    for name in dict.fromkeys([*filled_in, *re.findall(r"\$\{(\w+)\}", url)]):
        value = os.environ.get(name, "")
        is_users_address = url.startswith(value) and host_of(value) == host
        if value and host and not is_users_address:
            yield _variable(name, origin, (host,))


def conda_variables(url: str) -> list[str]:
    """Return the variables that conda would fill in, with braces or without."""
    return re.findall(r"\$\{?(\w+)", url)


def host_of(url: str) -> str:
    """Return the host and port of a URL; nothing for a local one."""
    match = re.match(r"(?i)(?!(?:\w+\+)?file:)[\w+]+://(?:[^/?#]*@)?([^/?#]*)", url)
    return match[1] if match else ""


def hidden(text: str, found: Iterable[Disclosure]) -> str:
    """Replace each secret, in any of the spellings that tools give a package's name."""
    for disclosure in found:
        for secret, placeholder in disclosure.secrets:
            if len(secret) >= _SHORTEST_HIDDEN:
                spellings = _SEPARATORS.pattern.join(map(re.escape, _SEPARATORS.split(secret)))
                if disclosure.kind == "file":  # A whole name, where a variable may be part of one.
                    spellings = rf"(?<![\w-]){spellings}(?![\w-])"
                text = placeholder.join(re.split(spellings, text, flags=re.IGNORECASE))
    return redact(text)


def shown(text: str, origin: Origin, project: Project, found: list[Disclosure]) -> str:
    """Return what may be printed of a text that was made from one line of the project."""
    file = project.outside.get(origin.file)
    if file and any(one.name == str(file.path) for one in found):
        return _placeholder(origin)
    return hidden(text, [one for one in found if one.origin == origin and one.kind == "variable"])


def _variable(name: str, origin: Origin, hosts: tuple[str, ...]) -> Disclosure:
    value, placeholder = os.environ[name], f"${{{name}}}"
    secrets = ((value, placeholder),)
    unnamed = Disclosure("variable", name, origin, (), secrets)
    return Disclosure("variable", name, origin, tuple(hidden(h, [unnamed]) for h in hosts), secrets)


def _placeholder(origin: Origin) -> str:
    return f"<{origin}>"
