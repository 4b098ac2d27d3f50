"""The operating system that envbuild runs on."""

import os
import platform
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from envbuilder.util import process
from envbuilder.util.errors import InstallError

_SYSTEMS = {"darwin": "macos", "win32": "windows"}
_ARCHITECTURES = {"amd64": "x86_64", "x64": "x86_64", "arm64": "aarch64"}


def this_platform() -> str:
    system = _SYSTEMS.get(sys.platform, sys.platform)
    architecture = _ARCHITECTURES.get(platform.machine().lower(), platform.machine().lower())
    if system == "macos" and (architecture == "aarch64" or _sysctl("hw.optional.arm64") == "1"):
        architecture = "arm64"  # Under Rosetta, Python calls an Apple processor x86_64.
    return f"{system}-{architecture}"


def _sysctl(name: str) -> str:
    try:
        return process.run(["/usr/sbin/sysctl", "-n", name], timeout=2).stdout.strip()
    except InstallError:
        return ""


def _glibc() -> str | None:
    if sys.platform == "win32":
        return None
    try:
        _, version = (os.confstr("CS_GNU_LIBC_VERSION") or "").split()
    except (OSError, ValueError):
        return None
    return ".".join(version.split(".")[:2])


@dataclass(frozen=True)
class Host:
    """Everything that detection reads, so that a test can stand in a folder for the system."""

    root: Path = Path("/")
    environ: Mapping[str, str] = field(default_factory=lambda: os.environ)
    platform: str = field(default_factory=this_platform)
    glibc: str | None = field(default_factory=_glibc)
    macos: str | None = None

    @classmethod
    def current(cls) -> "Host":
        version = _sysctl("kern.osproductversion") if sys.platform == "darwin" else ""
        return cls(macos=".".join(version.split(".")[:2]) or None)

    def read(self, path: str | Path) -> str:
        """Return the text of a small system file, or an empty one if it cannot be read."""
        try:
            return (self.root / path).read_text(encoding="utf-8", errors="replace").strip()
        except OSError:
            return ""

    def exists(self, path: str) -> bool:
        return os.path.lexists(self.root / path)

    def glob(self, pattern: str) -> list[Path]:
        return sorted(self.root.glob(pattern))

    @property
    def musl(self) -> bool:
        return self.glibc is None and bool(self.glob("lib/ld-musl-*"))

    @property
    def wsl(self) -> bool:
        return "microsoft" in self.read("proc/sys/kernel/osrelease").lower()

    @property
    def container(self) -> bool:
        return (
            self.exists(".dockerenv")
            or self.exists("run/.containerenv")
            or self.exists(".singularity.d")
            or "KUBERNETES_SERVICE_HOST" in self.environ
        )

    @property
    def batch_job(self) -> bool:
        return any(name in self.environ for name in ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"))

    def apple_chip(self) -> str:
        return _sysctl("machdep.cpu.brand_string") or "Apple silicon"
