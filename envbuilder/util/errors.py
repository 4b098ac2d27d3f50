"""The failures that envbuild expects, each with its exit code."""

import difflib
import re
from collections.abc import Iterable

_USERINFO = re.compile(r"(?<=://)(?!git@[^/\s@]*(?:[/\s]|$))[^/\s]+@")
_SECRET_QUERY = re.compile(
    r"(?i)([?&][\w-]*(?:token|key|secret|password|credential|auth|sig\w*)=)[^&#\s]+"
)
_LONG_CONDA_TOKEN = re.compile(r"(://[^/\s]+)/t/[\w-]{16,}(?=/)")
# conda takes any `/t/NAME` in a channel's URL for a token. Its errors may give only the path.
_CHANNEL_URL = re.compile(r"""(?<!\+)https?://[^\s'"]+|/t/\S{1,500}/(?:noarch|linux-|osx-|win-)""")
_PIP_URL = re.compile(r"/(?:simple|whl)(?![\w-])|\.(?:whl|zip|tar\.gz|git|html)\b|/t/[^/]+/$")
_CONDA_TOKEN = re.compile(r"(?<!/)/t/[^/]*[^/.,:;)\]]")
_SLASHED_PASSWORD = re.compile(r"(?<=://)[^/\s:@\[]+:(?!\d*/)[^\s@]+@")
_SHORTEST_SECRET = 8
_secrets: dict[str, str] = {}


def keep_secret(value: str, placeholder: str) -> None:
    """Have `redact` write the placeholder for a value that no pattern could recognise."""
    if len(value) >= _SHORTEST_SECRET:
        _secrets[value] = placeholder


def reveal(text: str) -> str:
    """Put back the values that `keep_secret` was given."""
    for value, placeholder in _secrets.items():
        text = text.replace(placeholder, value)
    return text


def redact(text: str, *, variables: bool = False, short_tokens: bool = True) -> str:
    """Remove the credentials from every URL.

    With `variables` the URLs are requirements that must still work, so `?token=${NAME}` stays,
    and so does a short folder under `/t/`. Without `short_tokens` only that folder stays, as it
    does in the text that stored locks have the digest of.
    """

    def masked(query: re.Match[str]) -> str:
        kept = variables and re.fullmatch(r"\$\{\w+\}", query[0].removeprefix(query[1]))
        return query[0] if kept else f"{query[1]}***"

    for value, placeholder in _secrets.items():
        text = text.replace(value, placeholder)
    text = _SLASHED_PASSWORD.sub("", _USERINFO.sub("", text))
    text = _LONG_CONDA_TOKEN.sub(r"\1", _SECRET_QUERY.sub(masked, text))
    return _CHANNEL_URL.sub(_without_token, text) if short_tokens and not variables else text


def _without_token(url: re.Match[str]) -> str:
    return url[0] if _PIP_URL.search(url[0]) else _CONDA_TOKEN.sub("", url[0])


def did_you_mean(word: str, choices: Iterable[str], otherwise: str) -> str:
    """A hint that names the closest choices, when any is close."""
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower, n=3)
    return f"Did you mean {' or '.join(by_lower[c] for c in close)}?" if close else otherwise


class EnvbuildError(Exception):
    """What happened (`message`) and what to do about it (`hint`)."""

    kind: str
    exit_code: int

    def __init__(self, message: str, hint: str) -> None:
        self.message = redact(message)
        self.hint = redact(hint)
        super().__init__(self.message)

    def __reduce__(self) -> tuple[object, ...]:
        """So that it can come back from a process pool."""
        return type(self), (self.message, self.hint), vars(self)


class InputError(EnvbuildError):
    """A flag, setting or file cannot be used as given."""

    kind = "input"
    exit_code = 2


class NoFitError(EnvbuildError):
    """No build fits the machine and the project, or the requirements do not resolve."""

    kind = "no-fit"
    exit_code = 3


class InstallError(EnvbuildError):
    """A download or an installation failed."""

    kind = "install"
    exit_code = 4


class UnreachableError(InstallError):
    """An index did not answer, or refused to."""
