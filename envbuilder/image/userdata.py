"""cloud-init user data that holds, or downloads, the image's files."""

import base64
import gzip
import hashlib
import io
import lzma
import re
import tarfile

from envbuilder.image.model import TARGET, Files, Image
from envbuilder.util.errors import InputError
from envbuilder.util.templating import render

AWS_LIMIT = 16 * 1024
ARCHIVE = "files.tar.xz"
# A machine that boots with its GPU runs the probe on it, which inspection only stands in for.
_NOT_NEEDED = ("inspection/", "lock/manifest.json")
PROBE_DIVIDER = "# Second part:"


def user_data(image: Image) -> Files:
    """Return the user data as YAML and gzipped, which takes back nearly all that base64 adds."""
    url = image.options.archive_url
    archive = _archive(image.files if url else _shortened(image.files))
    script = render("image/first-boot.sh", url=url, sha256=hashlib.sha256(archive).hexdigest())
    text = render(
        "image/user-data.yaml",
        folder=f"/var/lib/envbuild/{image.name}",
        script=script,
        archive=None if url else base64.b64encode(archive).decode(),
    ).encode()
    compressed = _gzip(text)
    if len(compressed) > AWS_LIMIT:
        raise InputError(
            f"The user data comes to {len(compressed):,} bytes compressed, and AWS takes "
            f"{AWS_LIMIT:,}. Each locked package adds a hash, which does not compress.",
            f"Add --archive-url URL and upload {ARCHIVE} there, so that the machine downloads it. "
            "Or bake the image with --format packer.",
        )
    return {
        "user-data.yaml": text,
        "user-data.gz": compressed,
        **({ARCHIVE: archive} if url else {}),
    }


def compact(source: str) -> str:
    """Return one of our own scripts without its comments, docstrings and blank lines.

    `ast.unparse` can write syntax that an image's older Python rejects.
    """
    source = re.sub(r'(?s)""".*?"""', '""', source)  # A class may have no other body.
    source = re.sub(r"(?m)(^| )#.*", "", source)
    source = re.sub(r"(?m) -> .*:$", ":", source)
    source = re.sub(r"\s*\n", "\n", source)
    return re.sub(r"(?m)^( {4})+", lambda indent: " " * (len(indent[0]) // 4), source)


def _shortened(files: Files) -> Files:
    """Return the files cut down to fit. The whole probe alone would take half of the room."""
    short = {path: content for path, content in files.items() if not path.startswith(_NOT_NEEDED)}
    for path in short:
        if path.startswith("lock/"):
            short[path] = re.sub(rb"(?m)^ *#.*\n", b"", short[path])
    short["bootstrap.sh"] = re.sub(rb"(?m)^ +", b"", files["bootstrap.sh"])
    short["check/checks.py"] = files["check/probe.py"].partition(PROBE_DIVIDER.encode())[0]
    short["check/probe.py"] = (TARGET / "short_probe.py").read_text(encoding="utf-8").encode()
    for path in ("check/checks.py", "check/probe.py", "check/run.py", "python/fetch.py"):
        short[path] = compact(short[path].decode()).encode()
    return short


def _archive(files: Files) -> bytes:
    """Return the files as a tar.xz that is the same each time: it has no times and no owners."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.USTAR_FORMAT) as tar:
        # Files of one kind compress better side by side.
        for path in sorted(files, key=lambda path: path.rpartition(".")[2]):
            member = tarfile.TarInfo(path)
            member.size = len(files[path])
            tar.addfile(member, io.BytesIO(files[path]))
    # Text has no alignment for the coder to learn from.
    tightest = {"id": lzma.FILTER_LZMA2, "pb": 0, "nice_len": 273}
    return lzma.compress(buffer.getvalue(), filters=[tightest])


def _gzip(data: bytes) -> bytes:
    """Compress with a fixed header. That of `gzip.compress` varies by system and Python."""
    buffer = io.BytesIO()
    with gzip.GzipFile(fileobj=buffer, mode="wb", mtime=0) as stream:
        stream.write(data)
    return buffer.getvalue()
