"""Reading a conda channel, and the next step when that fails."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import IO

from requests import Response
from requests.exceptions import SSLError

from envbuilder.config.settings import Settings
from envbuilder.index import Index
from envbuilder.util.errors import UnreachableError
from envbuilder.util.threads import abandonable, check_cancelled

_CHUNK = 2**20
_MIRROR = "or name a mirror with --conda-channel."
_STATUS = re.compile(r"(?:status:|HTTP|HTTP status \w+ error) \(?([45]\d\d)\b")
_PROXY = "Check the proxy and its credentials: HTTPS_PROXY, HTTP_PROXY and NO_PROXY, or conda's."
_REMEDIES = {
    r"certificate": (
        "The server's certificate is not trusted. If it is your mirror's or your proxy's, set "
        "SSL_CERT_FILE to a PEM file that holds its authority."
    ),
    r"\bproxy": _PROXY,
    r"timed out|Timeout was reached": (
        "The channel stopped answering. Try again, allow more seconds in UV_HTTP_TIMEOUT, "
        f"{_MIRROR}"
    ),
    r"Connection reset|IncompleteRead|closed connection|partial file|before message": (
        f"The transfer broke off. Try again, since finished downloads are kept, {_MIRROR}"
    ),
}


class DeniedError(UnreachableError):
    """The channel refuses envbuild, or is not trusted. conda may have a login of its own."""


class AbsentError(UnreachableError):
    """The channel does not have the file."""


class StalledError(UnreachableError):
    """The server took the request, and then sent nothing."""


_FAILURES = {401: DeniedError, 403: DeniedError, 404: AbsentError}


class Channel(Index):
    """The configured channel, read with the retries, time limits and proxy of any index."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings.conda_channel, settings)

    def __enter__(self) -> "Channel":
        return self

    def check_answering(self) -> None:
        """Raise if the server stays silent, which micromamba takes many minutes to conclude.

        Any other fault is left for conda to meet, with its own login and proxy.
        """
        if isinstance(failure := self._try("noarch/repodata.json.zst"), StalledError):
            raise failure

    def check_platform(self, subdir: str) -> None:
        """Raise if that platform's list alone fails. micromamba then takes it for an empty one."""
        failure = self._try(f"{subdir}/repodata.json")
        if failure is None or isinstance(failure, AbsentError):
            return
        if self._try("noarch/repodata.json") is None:
            raise failure

    @abandonable
    def download(self, url: str, file: IO[bytes]) -> str:
        """Write the download to the file, and return its MD5. A broken one is tried once more."""
        try:
            return self._download(url, file)
        except (DeniedError, AbsentError):
            raise
        except UnreachableError:
            return self._download(url, file)

    def _download(self, url: str, file: IO[bytes]) -> str:
        digest = hashlib.md5(usedforsecurity=False)
        file.seek(0)
        file.truncate()
        for chunk in self._chunks(url):
            check_cancelled()
            digest.update(chunk)
            file.write(chunk)
        return digest.hexdigest()

    def _chunks(self, url: str) -> Iterator[bytes]:
        """Yield the body, so that the caller's failed write is not taken for a network fault."""
        with self._open(url) as response:
            yield from response.iter_content(_CHUNK)

    @abandonable
    def _try(self, path: str) -> UnreachableError | None:
        """Return why the file's download cannot begin, if it cannot."""
        if self._settings.offline or not is_http(self.url):
            return None
        try:
            with self._open(f"{self.url}/{path}"):
                return None
        except UnreachableError as error:
            return error

    @contextmanager
    def _open(self, url: str) -> Iterator[Response]:
        try:
            with self._get(url, stream=True, allowed=tuple(range(400, 600))) as response:
                if response.ok:
                    yield response
                    return
        except UnreachableError as error:
            said = str(error.__cause__)
            if isinstance(error.__cause__, SSLError):
                raise DeniedError(error.message, remedy(said)) from error
            kind = StalledError if "Read timed out" in said else UnreachableError
            raise kind(error.message, remedy(said)) from error
        status = response.status_code
        kind = _FAILURES.get(status, UnreachableError)
        raise kind(f"{url} answered {status} {response.reason}.", _status_remedy(status))


def is_http(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def remedy(said: str) -> str:
    """Return the next step after a failed download, from any program's words for it."""
    if status := _STATUS.search(said):
        return _status_remedy(int(status[1]))
    for sign, text in _REMEDIES.items():
        if re.search(sign, said, re.IGNORECASE):
            return text
    return f"Check the network, {_MIRROR}"


def _status_remedy(status: int) -> str:
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return (
            "Access is refused. Give --conda-channel a URL with the channel's password or token, "
            "or put the password in ~/.netrc."
        )
    if status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
        return _PROXY
    if status == HTTPStatus.NOT_FOUND:
        return f"The channel lacks that file. Check its address, {_MIRROR}"
    return f"The channel is busy or down. Try again later, {_MIRROR}"
