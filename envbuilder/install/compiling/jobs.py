"""How many compilers may run at once, by the memory and the cores that this process can use."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from envbuilder.install.compiling.compiler_facts import facts

SYSTEM = Path("/")
_GIB = 2**30


def job_variables(*, cuda: bool) -> dict[str, str]:
    """Return the limits for ninja, nvcc and CMake, except those that the user has set."""
    if sys.platform == "linux":
        compilers = len(os.sched_getaffinity(0))
    else:
        compilers = os.cpu_count() or 1
    if (memory := _available_memory()) is not None:
        each = facts().memory["cuda" if cuda else "cxx"] * _GIB
        compilers = min(compilers, memory // each)
    # Each of nvcc's threads is a compiler of its own, and more jobs make better use of them.
    threads = (_given("NVCC_THREADS") if cuda else None) or 1
    jobs = (
        _given("MAX_JOBS") or _given("CMAKE_BUILD_PARALLEL_LEVEL") or max(1, compilers // threads)
    )
    limits = {"MAX_JOBS": jobs, "CMAKE_BUILD_PARALLEL_LEVEL": jobs, "NVCC_THREADS": threads}
    return {name: str(limit) for name, limit in limits.items() if not os.environ.get(name)}


def _given(variable: str) -> int | None:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else None


def _available_memory() -> int | None:
    """Return the bytes that are free under the tightest limit, or None if that is not known."""
    amounts = []
    if free := re.search(r"MemAvailable:\s+(\d+) kB", _read(SYSTEM / "proc/meminfo")):
        amounts.append(int(free[1]) * 1024)
    for group in _control_groups():
        limit = _read(group / "memory.max") or _read(group / "memory.limit_in_bytes")
        used = _read(group / "memory.current") or _read(group / "memory.usage_in_bytes")
        if limit.isdecimal() and used.isdecimal():
            amounts.append(int(limit) - int(used) + _cached_files(group))
    return min(amounts, default=None)


def _cached_files(group: Path) -> int:
    """Return the bytes that count as used, but which the kernel frees on demand."""
    counts = dict(re.findall(r"(?m)^(\w+) (\d+)$", _read(group / "memory.stat")))
    cached = 0
    for name in ("active_file", "inactive_file"):
        cached += int(counts.get(f"total_{name}") or counts.get(name, 0))
    return cached


def _control_groups() -> Iterator[Path]:
    """Yield this process's cgroup and those above it, of version 2 and of version 1."""
    memberships = _read(SYSTEM / "proc/self/cgroup")
    for controller, name in re.findall(r"(?m)^\d+:(memory|):/(.*)$", memberships):
        for group in (Path(name), *Path(name).parents):
            yield SYSTEM / "sys/fs/cgroup" / controller / group


def _read(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""
