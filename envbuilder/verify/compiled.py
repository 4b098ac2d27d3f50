"""Packages with code that is compiled against torch, however they were installed."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from envbuilder.gpucode import DamagedLibraryError, sections
from envbuilder.install.installed import site_folders
from envbuilder.verify.libraries import shared_libraries
from envbuilder.verify.probe import LOAD
from envbuilder.verify.report import Check

# The sections of ELF and PE files that name the libraries which they need.
_NAME_SECTIONS = (b".dynstr", b".idata", b".rdata")
_TORCH_LIBRARIES = (b"\0libc10.so\0", b"\0libtorch_cpu.so\0", b"c10.dll\0", b"torch_cpu.dll\0")
# What comes in torch's own wheel, and what the probe has a better check for.
_CHECKED_ANYWAY = ("torch", "functorch", "caffe2", "nvfuser", "torchvision")


def linked_to_torch(prefix: Path) -> Iterator[Path]:
    """Yield each library of another package that needs torch's, relative to `site-packages`."""
    for site in site_folders(prefix):
        for package, path in shared_libraries(site):
            if package.isidentifier() and package not in _CHECKED_ANYWAY and _needs_torch(path):
                yield path.relative_to(site)


def with_mismatch_failed(check: Check) -> Check:
    """Fail a package that was compiled for another torch. Any other error stays a warning."""
    if check.id.startswith(f"{LOAD} ") and check.is_warning and check.says("other-torch"):
        return replace(check, status="failed")
    return check


def _needs_torch(library: Path) -> bool:
    try:
        with library.open("rb") as file:
            for name, start, end in sections(file):
                if name in _NAME_SECTIONS:
                    file.seek(start)
                    names = file.read(end - start)
                    if any(wanted in names for wanted in _TORCH_LIBRARIES):
                        return True
    except (DamagedLibraryError, OSError):  # Inspection and the integrity checks report those.
        pass
    return False
