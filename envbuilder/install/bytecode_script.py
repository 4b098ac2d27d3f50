"""Moves bytecode between an environment and the cache. Runs in that environment's Python.

    python bytecode_script.py restore CACHE [PACKAGE ...]
    python bytecode_script.py save CACHE

`restore` also compiles what the packages import, if the cache has nothing for them. The import
would do that on one core after the downloads; this does it on all of them, meanwhile.

The cache has a zip file for each release of a distribution. Bytecode in it is stamped with its
source's hash (PEP 552), and is restored only beside that very source, stamped with the source's
time and size as Python would have done. The zip's checksums catch damage.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import py_compile
import re
import struct
import sys
import sysconfig
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Iterator

SITE = Path(sysconfig.get_path("platlib"))
TAG = sys.implementation.cache_tag
MEMBER = re.compile(r"((?:\w+/)*)__pycache__/(\w+)\.[\w-]+\.pyc")
# A module's own imports, and those in its `if` and `try` blocks. The rest may never run.
STATEMENT = re.compile(r"\n(?:from |import |try:|else:|if (?![\w.]*TYPE_CHECKING)).*(?:\n+[ )].*)*")
IMPORT = re.compile(r"\n(?:    )?(?:from (\.*)([\w.]*) )?import (\([^)]*\)|.*)")
MOST_WORKERS = 8


def write_whole(path: Path, data: bytes) -> None:
    partial = path.with_name(f"{path.name}.{os.getpid()}")
    path.parent.mkdir(exist_ok=True)
    partial.write_bytes(data)
    partial.replace(path)


def stamps(source: Path) -> tuple[bytes, bytes]:
    """Return the two headers that a source's bytecode may have: by hash, and by time and size."""
    status, magic = source.stat(), importlib.util.MAGIC_NUMBER
    return (
        magic + struct.pack("<I", 0b11) + importlib.util.source_hash(source.read_bytes()),
        magic + struct.pack("<III", 0, int(status.st_mtime) & 0xFFFFFFFF, status.st_size),
    )


def restore(archive: Path) -> None:
    try:
        with zipfile.ZipFile(archive) as zipped:
            for member in filter(None, map(MEMBER.fullmatch, zipped.namelist())):
                target, source = SITE / member[0], SITE / f"{member[1]}{member[2]}.py"
                if target.exists() or not source.exists():
                    continue
                data, (by_hash, by_time) = zipped.read(member[0]), stamps(source)
                if data.startswith(by_hash):
                    write_whole(target, by_time + data[len(by_hash) :])
    except FileNotFoundError:
        pass
    except Exception:  # zipfile has many errors for damage. The next `save` writes a new one.
        with contextlib.suppress(OSError):
            archive.unlink()


def modules_of(info: Path) -> list[tuple[str, str]]:
    """Return the folder, with its slash, and the stem of each of a distribution's Python files."""
    try:
        record = (info / "RECORD").read_text(encoding="utf-8", errors="replace")
    except FileNotFoundError:
        return []
    return re.findall(r"(?m)^((?:\w+/)*)(\w+)\.py,", record)


def compiled_files(info: Path) -> dict[str, Path]:
    """Return the distribution's bytecode files that exist, each with its source."""
    files = {}
    for folder, stem in modules_of(info):
        name = f"{folder}__pycache__/{stem}.{TAG}.pyc"
        if os.access(f"{SITE}/{name}", os.F_OK):
            files[name] = SITE / f"{folder}{stem}.py"
    return files


def save(info: Path, archive: Path) -> None:
    """Write a new archive if there is more to keep. What was restored goes into it again."""
    files = compiled_files(info)
    with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(archive) as zipped:
        if files.keys() <= set(zipped.namelist()):
            return
    if not files:
        return
    archive.parent.mkdir(parents=True, exist_ok=True)
    partial = archive.with_name(f"{archive.name}.{os.getpid()}")
    try:
        with zipfile.ZipFile(partial, "w") as zipped:
            for name, source in files.items():
                data, (by_hash, by_time) = (SITE / name).read_bytes(), stamps(source)
                if data.startswith((by_hash, by_time)):
                    zipped.writestr(name, by_hash + data[len(by_hash) :])
        partial.replace(archive)
    finally:
        with contextlib.suppress(FileNotFoundError):
            partial.unlink()


def imported_by(packages: list[str]) -> Iterator[str]:
    """Yield the sources that importing the packages will load, judged without running any."""
    unseen = {}
    for info in SITE.glob("*.dist-info"):
        for folder, stem in modules_of(info):
            module = folder.rstrip("/") if stem == "__init__" else folder + stem
            unseen[module] = f"{folder}{stem}.py"
    while packages:
        module = packages.pop()
        source = unseen.pop(module, None)
        if source:
            yield source
            packages += [module.rpartition("/")[0], *imports_in(source)]


def imports_in(source: str) -> Iterator[str]:
    """Yield what a source may import, with slashes for dots. Some of it is not a module."""
    text = "\n" + (SITE / source).read_text(encoding="utf-8", errors="replace")
    for dots, module, names in IMPORT.findall("".join(STATEMENT.findall(text))):
        base = ".".join([*source.split("/")[: -len(dots)], module]) if dots else module
        for name in ("", *re.findall(r"[\w.]+", names)):
            yield "/".join(filter(None, f"{base}.{name}".split(".")))


def compile_quietly(source: str) -> None:
    with contextlib.suppress(py_compile.PyCompileError, OSError):
        py_compile.compile(str(SITE / source), doraise=True)


def is_compiled(package: str) -> bool:
    return (SITE / package / "__pycache__" / f"__init__.{TAG}.pyc").exists()


def main(action: str, cache: str, *packages: str) -> None:
    for info in SITE.glob("*.dist-info"):
        archive = Path(cache, TAG, f"{info.stem}.zip")
        if action == "restore":
            restore(archive)
        else:
            save(info, archive)
    uncompiled = [package for package in packages if not is_compiled(package)]
    if uncompiled:
        with ProcessPoolExecutor(min(os.cpu_count() or 1, MOST_WORKERS)) as pool:
            list(pool.map(compile_quietly, imported_by(uncompiled), chunksize=16))


if __name__ == "__main__":
    main(*sys.argv[1:])
