"""Building tiny wheels and source archives."""

import base64
import hashlib
import io
import tarfile
import zipfile
from dataclasses import dataclass


@dataclass(frozen=True)
class Artifact:
    project: str
    filename: str
    data: bytes
    requires_python: str = ""

    @property
    def sha256(self):
        return hashlib.sha256(self.data).hexdigest()


def _metadata(name, version, requires, requires_python):
    lines = ["Metadata-Version: 2.2", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Python: {requires_python}"] if requires_python else []
    return "\n".join([*lines, *(f"Requires-Dist: {line}" for line in requires)]) + "\n"


def wheel(name, version, *, requires=(), files=None, tag="py3-none-any", requires_python=""):
    """A wheel whose package has a `__version__`. `files` adds, replaces or omits members."""
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    members = {
        f"{module}/__init__.py": f"__version__ = {version!r}\n",
        **(files or {}),
        f"{info}/METADATA": _metadata(name, version, requires, requires_python),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    archive, record = io.BytesIO(), ""
    with zipfile.ZipFile(archive, "w") as zipped:
        for path, content in ((path, c) for path, c in members.items() if c is not None):
            data = content.encode() if isinstance(content, str) else content
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
            record += f"{path},sha256={digest},{len(data)}\n"
            zipped.writestr(zipfile.ZipInfo(path), data, zipfile.ZIP_DEFLATED)
        zipped.writestr(zipfile.ZipInfo(f"{info}/RECORD"), f"{record}{info}/RECORD,,\n")
    return Artifact(name, f"{module}-{version}-{tag}.whl", archive.getvalue(), requires_python)


def source_tree(name, version, *, requires=(), files=None, before_build="", build_requires=()):
    """The files of a project whose own build back end needs nothing from an index."""
    built = wheel(name, version, requires=requires, files=files)
    backend = (
        f"{before_build}\n"
        "import pathlib\n"
        "def build_wheel(folder, config_settings=None, metadata_directory=None):\n"
        f"    pathlib.Path(folder, {built.filename!r}).write_bytes({built.data!r})\n"
        f"    return {built.filename!r}\n"
        "build_editable = build_wheel\n"
    )
    return {
        "backend.py": backend,
        "pyproject.toml": (
            f"[build-system]\nrequires = {list(build_requires)}\n"
            'build-backend = "backend"\nbackend-path = ["."]\n'
        ),
    }


def sdist(name, version, *, pkg_info=False, static=False, **options):
    """With `pkg_info` it has metadata of version 2.1, which no resolver takes without a build.

    With `static` it has metadata that uv does take.
    """
    files = source_tree(name, version, **options)
    if static:
        files["PKG-INFO"] = _metadata(name, version, options.get("requires", ()), "")
    if pkg_info:
        metadata = _metadata(name, version, options.get("requires", ()), "")
        files["PKG-INFO"] = metadata.replace("Metadata-Version: 2.2", "Metadata-Version: 2.1")
    stem = f"{name.replace('-', '_')}-{version}"
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for path, text in files.items():
            member = tarfile.TarInfo(f"{stem}/{path}")
            member.size = len(text.encode())
            tar.addfile(member, io.BytesIO(text.encode()))
    return Artifact(name, f"{stem}.tar.gz", archive.getvalue())
