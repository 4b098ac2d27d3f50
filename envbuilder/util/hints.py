"""The next step after a fault of the disk or the network, from any program's words for it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from envbuilder.util.errors import InstallError

_MOVE = "--prefix, ENVBUILD_CACHE_DIR, ENVBUILD_DATA_DIR and TMPDIR say where envbuild writes."
_MIRROR = "or name a mirror with --index-url or --torch-index."
_STATUS = r"(?:answered|HTTP error|HTTP status \w+ error) \(?"

_DISK = {
    r"No space left|Disk quota|not enough space": f"Free some space there, or move it: {_MOVE}",
    r"Permission denied(?! \(publickey)|Read-only file system|Access is denied": (
        f"Make that place writable, or move it: {_MOVE}"
    ),
}
_NETWORK = {
    r"Hash mismatch|DO NOT MATCH THE HASHES": (
        "The index served other bytes than it lists. Try again, or use another mirror."
    ),
    r"network was disabled|network connectivity is disabled": "Drop --offline.",
    r"Failed to parse environment variable": "Correct that variable, or unset it.",
    r"CaUsedAsEndEntity": (
        "uv takes no authority's certificate as a server's own. Use --installer pip, or give the "
        "server a certificate that the authority has signed."
    ),
    r"peer certificate|certificate verify failed|CA certificate": (
        "The server's certificate is not trusted. If it is your mirror's or your proxy's, set "
        "SSL_CERT_FILE to a PEM file that holds its authority."
    ),
    rf"{_STATUS}407|ProxyError|tunnel error|through the proxy": (
        "Check the proxy and its credentials: HTTPS_PROXY, HTTP_PROXY and NO_PROXY, or pip's or "
        "conda's setting."
    ),
    rf"{_STATUS}40[13]|40[13] (?:Unauthorized|Forbidden)": (
        "Access is refused. Give the index's credentials in its URL or in ~/.netrc, "
        f"or ask whoever runs the firewall, {_MIRROR}"
    ),
    rf"{_STATUS}404": f"The index lacks a file that it lists. Try again later, {_MIRROR}",
    rf"{_STATUS}(?:429|5\d\d)|too many (?:429|5\d\d) error": (
        f"The index is busy or down. Try again later, {_MIRROR}"
    ),
    r"timed out|network timeout": (
        f"The index stopped answering. Try again, allow more seconds in UV_HTTP_TIMEOUT, {_MIRROR}"
    ),
    r"Connection reset|IncompleteRead|before message|closed connection|incomplete-download": (
        f"The transfer broke off. Try again, since finished downloads are kept, {_MIRROR}"
    ),
    r"unexpected (?:JSON|HTML)|Failed to (?:unzip|extract)|\.dist-info directory": (
        f"The index served something damaged, or a proxy answered for it. Try again, {_MIRROR}"
    ),
}


def for_git(said: str) -> str | None:
    """Return the next step if git failed, which no index or mirror has a part in."""
    if re.search(r"Git executable not found|Cannot find command 'git'", said):
        return "Install git, which a requirement from a repository needs."
    if not re.search(
        r"Git operation failed|git (?:clone|fetch|checkout) .*(?:did not run|exited)", said, re.S
    ):
        return None
    host = re.search(r"(?:git\+|git (?:clone|fetch) .*?)\w+://(?:[^/\s]*@)?([^/\s'`]+)", said)
    place = f" on {host[1]}" if host else ""
    return (
        f"git could not fetch a repository{place}. Check its URL and ref, the network and proxy, "
        "and your access to it: `git ls-remote URL` tries the same."
    )


def for_disk(said: str) -> str | None:
    return _first(_DISK, said)


def for_network(said: str) -> str | None:
    return _first(_NETWORK, said)


@contextmanager
def as_install_errors() -> Iterator[None]:
    """Turn the failure of any file operation into an error with a next step."""
    try:
        yield
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        message = f"{error.strerror or error}{place}."
        hint = for_disk(message) or "Check the permissions and free space there."
        raise InstallError(message, hint) from error


def _first(remedies: dict[str, str], said: str) -> str | None:
    return next((text for sign, text in remedies.items() if re.search(sign, said, re.I)), None)
