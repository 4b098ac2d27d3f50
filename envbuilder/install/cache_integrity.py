"""Finding the packages that an installer took from a damaged cache.

uv links whatever its cache holds. Files vanish there when a cleaner goes by age, and change when
someone edits an environment's copy, which is the same file.
"""

import csv
import os
import re
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from envbuilder.install.installed import SITE_PACKAGES
from envbuilder.util import hints
from envbuilder.util.process import Result


def listings(python: Path) -> set[Path]:
    """The `.dist-info` folders of the environment's packages."""
    return {i for top in python.parents[:2] for i in top.glob(f"{SITE_PACKAGES}/*.dist-info")}


def damaged(python: Path, result: Result, earlier: set[Path]) -> set[str]:
    """The packages that uv could not install, or whose files are not what their lists say."""
    if result.ok:
        names = [info.name for info in _incomplete(listings(python), earlier)]
    else:
        said = "" if hints.for_disk(result.stderr) else result.stderr
        names = re.findall(r"Failed to install: (\S+\.whl)", said)
    return {canonicalize_name(name.partition("-")[0]) for name in names}


def _incomplete(infos: set[Path], earlier: set[Path]) -> list[Path]:
    suspects = {info: files for info in infos - earlier if (files := _changed(info))}
    for info in infos if suspects else ():
        # Two packages may own one file, which then has the size of only one of them.
        listed = {file for file, _ in _listed(info)}
        suspects = {i: files if i == info else files - listed for i, files in suspects.items()}
    return [info for info, files in suspects.items() if files]


def _changed(info: Path) -> set[str]:
    lost, resized, unpacked, site = set(), {}, 0, f"{info.parent}{os.sep}"
    for file, size in _listed(info):
        try:
            found = os.stat(site + file)  # noqa: PTH116 - pathlib is slow for 20,000 files
        except OSError:
            lost.add(file)
            continue
        if size and not found.st_size:
            lost.add(file)
        elif found.st_nlink > 1 and found.st_size != size:
            resized[file] = found.st_mtime_ns
        elif found.st_nlink > 1:
            unpacked = max(unpacked, found.st_mtime_ns)
    # Some wheels list the sizes from before their libraries were patched. An edit comes later.
    return lost | {file for file, modified in resized.items() if modified > unpacked}


def _listed(info: Path) -> Iterator[tuple[str, int]]:
    try:
        lines = os.fsdecode((info / "RECORD").read_bytes()).splitlines()
        rows = list(csv.reader(lines))
    except (OSError, UnicodeDecodeError, csv.Error):
        return
    for row in rows:
        if len(row) == 3 and row[2].isdecimal() and not row[0].endswith(".pyc"):
            yield row[0], int(row[2])
