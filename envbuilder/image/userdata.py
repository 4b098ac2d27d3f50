"""cloud-init user data that holds, or downloads, the image's files."""

import base64
import gzip
import hashlib
import io
import lzma
import re
import tarfile

from envbuilder.image.excerpt import compact, excerpt
from envbuilder.image.model import TARGET, Files, Image
from envbuilder.util.errors import InputError
from envbuilder.util.templating import render

AWS_LIMIT = 16 * 1024
ARCHIVE = "files.tar.xz"
# A machine that boots with its GPU runs the probe on it, which inspection only stands in for.
_NOT_NEEDED = ("inspection/", "lock/manifest.json")


def user_data(image: Image) -> Files:
    """`user-data.gz` is what to send. gzip takes back nearly all that base64 adds."""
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


def _shortened(files: Files) -> Files:
    """The whole probe would take half of the room, and leave too little for any lock."""
    short = {path: content for path, content in files.items() if not path.startswith(_NOT_NEEDED)}
    for path in (path for path in short if path.startswith("lock/")):
        short[path] = re.sub(rb"(?m)^ *#.*\n", b"", short[path])
    runner = (TARGET / "short_probe.py").read_text(encoding="utf-8")
    used = re.findall(r"\bprobe\.(\w+)", runner)
    checks = excerpt(files["check/probe.py"].decode(), used)
    scripts = {"check/probe.py": runner, "check/checks.py": checks}
    scripts |= {path: files[path].decode() for path in ("check/run.py", "python/fetch.py")}
    return short | {path: compact(source).encode() for path, source in scripts.items()}


def _archive(files: Files) -> bytes:
    """The same bytes for the same files: no times and no owners."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.USTAR_FORMAT) as tar:
        for path, content in files.items():
            member = tarfile.TarInfo(path)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    # Text has no alignment for the coder to learn from.
    tightest = {"id": lzma.FILTER_LZMA2, "pb": 0, "nice_len": 273}
    return lzma.compress(buffer.getvalue(), filters=[tightest])


def _gzip(data: bytes) -> bytes:
    """`gzip.compress` writes a header that differs between systems and Pythons."""
    buffer = io.BytesIO()
    with gzip.GzipFile(fileobj=buffer, mode="wb", mtime=0) as stream:
        stream.write(data)
    return buffer.getvalue()
