"""Keeping credentials out of messages, stored files and logs."""

import os
import re
from collections.abc import Mapping
from urllib.parse import unquote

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
_SHORTEST_KEPT_FROM_LOGS = 4
_SEPARATORS = re.compile(r"[-_.]")
_secrets: dict[str, str] = {}
_kept_from_logs: dict[str, str] = {}


def keep_secret(value: str, placeholder: str) -> None:
    """Have `redact` write the placeholder for a value that no pattern could recognise."""
    keep_from_logs(value, placeholder)
    if len(value) >= _SHORTEST_SECRET:
        _secrets[value] = placeholder


def keep_from_logs(value: str, placeholder: str) -> None:
    """Have `redact_for_log` write the placeholder for the value. `redact` leaves it."""
    if len(value) >= _SHORTEST_KEPT_FROM_LOGS:
        _kept_from_logs[value] = placeholder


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


def redact_for_log(text: str, environment: Mapping[str, str], added: Mapping[str, str]) -> str:
    """Redact a program's command or output, given the user's variables and those that it got too.

    A program may print any variable, and nothing tells which ones are secret. So `${NAME}` stands
    for each of the user's that is long enough to be a secret, and is no place or version.
    """
    placeholders = dict(_kept_from_logs)
    for name, value in environment.items():
        if len(value) >= _SHORTEST_SECRET and not _is_place_or_version(value):
            placeholders.setdefault(value, f"${{{name}}}")
    # conda prints a password decoded, after which no pattern can tell where it ends.
    for value in (*environment.values(), *added.values()):
        for userinfo in _USERINFO.findall(value):
            text = text.replace(unquote(userinfo), "")
    text = redact(text)
    for value in sorted(placeholders, key=len, reverse=True):
        # Installers normalize a package's name, which may have come from a variable.
        spellings = _SEPARATORS.pattern.join(map(re.escape, _SEPARATORS.split(value)))
        text = placeholders[value].join(re.split(spellings, text, flags=re.IGNORECASE))
    return text


def _is_place_or_version(value: str) -> bool:
    is_path = os.sep in value and os.path.lexists(value)
    return is_path or "://" in value or bool(re.fullmatch(r"\d+(\.\d+)+", value))
