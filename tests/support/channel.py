"""A conda channel of tiny generated packages, on the loopback server."""

import hashlib
import io
import json
import sys
import tarfile
from pathlib import Path

from tests.support.torch import PYTHON

SITE = f"lib/python{PYTHON}/site-packages"
PLACEHOLDER = "/opt/placeholder"
"""Where a package was built. conda writes the prefix in its place."""
# As in conda's real Python, the configuration names the prefix that it was installed into.
_SET_LIBDIR = (
    "import os, pathlib, sys, sysconfig; sysconfig.get_config_vars()['LIBDIR'] = "
    "os.fsdecode(pathlib.Path(sys.prefix, 'lib/libdir').read_bytes())\n"
)


class Channel:
    """It begins with pip and a Python, which runs the tests' own interpreter in its prefix."""

    def __init__(self, server, path="/forge"):
        self.server, self.path, self.url = server, path, server.url + path
        self._records = {}
        base = Path(sys._base_executable).resolve()
        flavour = "cpython" if sys.version_info < (3, 13) else f"cp{PYTHON.replace('.', '')}"
        files = {
            "bin/python": base,
            "pyvenv.cfg": f"home = {base.parent}\ninclude-system-site-packages = false\n",
            "lib/libdir": f"{PLACEHOLDER}/lib",
            f"{SITE}/libdir.pth": _SET_LIBDIR,
        }
        self.add("python", f"{PYTHON}.1", files, build=f"0_{flavour}")
        self.add_module("pip", "25.0")

    def add_module(self, name, version, depends=(), files=None):
        info = f"{SITE}/{name}-{version}.dist-info"
        files = {
            f"{SITE}/{name}.py": f"__version__ = {version!r}\n",
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            f"{info}/INSTALLER": "conda\n",
            **(files or {}),
        }
        self.add(name, version, files, ["python", *depends])

    def add(self, name, version, files, depends=(), build="0"):
        """`files` holds text or bytes, or a Path for a symbolic link."""
        record = {"name": name, "version": version, "build": build, "build_number": 0}
        record |= {"depends": [*depends], "subdir": "linux-64"}
        file, data = f"{name}-{version}-{build}.tar.bz2", archive(record, files)
        hashes = {kind: hashlib.new(kind, data).hexdigest() for kind in ("md5", "sha256")}
        self._records[file] = {**record, **hashes, "size": len(data)}
        self.server.files[f"{self.path}/linux-64/{file}"] = data
        for subdir, packages in (("linux-64", self._records), ("noarch", {})):
            repodata = {"info": {"subdir": subdir}, "packages": packages, "packages.conda": {}}
            self.server.files[f"{self.path}/{subdir}/repodata.json"] = json.dumps(repodata).encode()

    def mirror(self, path):
        """Serve the packages that it has now under another path too. Gives that URL."""
        for file, data in list(self.server.files.items()):
            if file.startswith(f"{self.path}/"):
                self.server.files[path + file.removeprefix(self.path)] = data
        return self.server.url + path


def archive(record, files):
    files = {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}
    paths = [_path_entry(name, content) for name, content in files.items()]
    info = {
        "info/index.json": json.dumps(record).encode(),
        "info/paths.json": json.dumps({"paths_version": 1, "paths": paths}).encode(),
        "info/files": "\n".join(files).encode(),
    }
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:bz2") as tar:
        for name, content in (files | info).items():
            member = tarfile.TarInfo(name)
            if isinstance(content, Path):
                member.type, member.linkname = tarfile.SYMTYPE, str(content)
                tar.addfile(member)
            else:
                member.size, member.mode = len(content), 0o755 if "bin/" in name else 0o644
                tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def _path_entry(name, content):
    if isinstance(content, Path):
        return {"_path": name, "path_type": "softlink", "size_in_bytes": 0}
    entry = {"_path": name, "path_type": "hardlink", "size_in_bytes": len(content)}
    entry["sha256"] = hashlib.sha256(content).hexdigest()
    if PLACEHOLDER.encode() in content:
        entry |= {"prefix_placeholder": PLACEHOLDER, "file_mode": "text"}
    return entry
