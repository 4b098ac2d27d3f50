"""What an image is made from."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from envbuilder.util.errors import InputError

DATA = Path(__file__).parent / "data"
TARGET = Path(__file__).parent / "target"
Files = dict[str, bytes]
"""By their paths inside the image's folder."""

_LONGEST_NAME = 40
# venv refuses a colon. The rest are written unquoted into pip's launchers or Python's sysconfig.
_UNSAFE_IN_ROOT = ":'\"$`\\"


@dataclass(frozen=True)
class ImageOptions:
    formats: tuple[str, ...] = ("shell",)
    root: str | None = None
    """The folder that everything is installed in, on the target."""
    archive_url: str | None = None
    """Where user data downloads the image's files, in place of holding them."""

    def __post_init__(self) -> None:
        if self.root is not None:
            _check_root(self.root)
        if self.archive_url is not None:
            _check_url(self.archive_url)
            if "cloud-init" not in self.formats:
                raise InputError("--archive-url is for user data.", "Add --format cloud-init.")


@dataclass(frozen=True)
class Image:
    name: str
    """Safe as the name of a file, a systemd unit, a container image and an AMI."""
    root: str
    glibc: str
    """The oldest that the lock installs on."""
    files: Files
    """The bootstrap and all that it reads."""
    options: ImageOptions


def safe_name(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    return "-".join(re.findall(r"[a-z0-9]+", plain))[:_LONGEST_NAME].rstrip("-") or "project"


def _check_root(root: str) -> None:
    parts = PurePosixPath(root).parts
    if parts[:1] != ("/",) or len(parts) < 2 or ".." in parts or root != root.strip():
        raise InputError(
            f"--root cannot be {root!r}.", "Give a folder's absolute path, such as /opt/app."
        )
    if unsafe := [c for c in root if c in _UNSAFE_IN_ROOT or not c.isprintable()]:
        raise InputError(
            f"A Python environment does not work in a path with {unsafe[0]!r} in it.",
            "Choose another --root.",
        )


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and "@" not in parts.netloc
    except ValueError:
        valid = False
    if not valid or not url.isprintable():
        raise InputError(
            "--archive-url must be an http or https address, on one line and with no password.",
            "For a private bucket, give a presigned address.",
        )
