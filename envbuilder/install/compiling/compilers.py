"""Finding the nvcc and gcc that a machine or an environment has."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from envbuilder.catalog.model import dotted
from envbuilder.util import process
from envbuilder.util.errors import InstallError

SYSTEM_TOOLKITS = Path("/usr/local")
HOME_MARK = ".envbuild-cuda-home"
"""The file that tells a folder of `cuda_home`, whose scripts must not start each other."""
_SECONDS = 60


@dataclass(frozen=True)
class Nvcc:
    program: Path
    version: tuple[int, ...]
    toolkit: Path
    """Where the real program is, since this one may be a script that starts it."""

    def __str__(self) -> str:
        return f"nvcc {dotted(self.version)} ({self.program})"


@dataclass(frozen=True)
class Gcc:
    command: tuple[str, ...]
    """The C++ compiler, after any launcher such as ccache."""
    major: int

    def __str__(self) -> str:
        return f"gcc {self.major} ({' '.join(self.command)})"

    @property
    def c_command(self) -> tuple[str, ...]:
        """Return the command of the C compiler that goes with it: `gcc-11` for `g++-11`."""
        return tuple(re.sub(r"([gc])\+\+(?=[\d.-]*$)", _c_name, word) for word in self.command)

    @property
    def is_condas(self) -> bool:
        return "-conda-linux-" in Path(self.command[-1]).name


def find_nvccs(prefix: Path | None) -> Iterator[Nvcc]:
    """Yield the environment's nvcc, then those of CUDA_HOME, the PATH and the usual place."""
    homes = list(prefix.glob("lib/python3.*/site-packages/nvidia/cu*")) if prefix else []
    homes += [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)]
    folders = [home / "bin" for home in homes] + _path()
    folders += sorted(SYSTEM_TOOLKITS.glob("cuda*/bin"), reverse=True)
    for program in _distinct(shutil.which("nvcc", path=folder) for folder in folders):
        if nvcc := read_nvcc(program.resolve()):
            yield nvcc


def find_gccs() -> Iterator[Gcc]:
    """Yield the gcc that CXX names, then each on the PATH."""
    commands = []
    if named := named_cxx():
        commands += [[str(program), *named[1:]] for program in _distinct([shutil.which(named[0])])]
    programs = []
    for pattern in ("g++", "g++-[0-9]*"):
        for folder in _path():
            programs += sorted(folder.glob(pattern), reverse=True)
    commands += [[str(program)] for program in _distinct(programs)]
    for command in commands:
        if gcc := read_gcc(command):
            yield gcc


def named_cxx() -> list[str]:
    """Return the command in CXX, which may be a path with spaces."""
    value = os.environ.get("CXX", "")
    return [value] if shutil.which(value) else value.split()


def read_nvcc(program: Path) -> Nvcc | None:
    release = re.search(r"release (\d+)\.(\d+)", _output([program, "--version"]))
    if not release:
        return None
    here = re.search(r"(?m)^#\$ _HERE_=(.+?)\s*$", _output([program, "--verbose", "absent"]))
    folder = Path(here[1]) if here else program.parent
    return Nvcc(program, (int(release[1]), int(release[2])), folder.parent)


def read_gcc(command: Sequence[str]) -> Gcc | None:
    """Return the command with its version, if it is a gcc that can read C++."""
    macros = _output([*command, "-dM", "-E", "-x", "c++", os.devnull])
    major = re.search(r"#define __GNUC__ (\d+)", macros)
    return Gcc(tuple(command), int(major[1])) if major and "__clang__" not in macros else None


def _c_name(match: re.Match[str]) -> str:
    return "gcc" if match[1] == "g" else "cc"


def _path() -> list[Path]:
    return [Path(folder) for folder in os.get_exec_path() if folder]


def _distinct(programs: Iterable[str | Path | None]) -> Iterator[Path]:
    """Yield each program once, but not those of an activated environment's CUDA home."""
    seen = set()
    for program in map(Path, filter(None, programs)):
        real = os.path.realpath(program)
        if real not in seen and not (program.parent.parent / HOME_MARK).exists():
            seen.add(real)
            yield program.absolute()


def _output(command: Sequence[str | Path]) -> str:
    try:
        result = process.run(command, timeout=_SECONDS)
    except InstallError:  # It cannot be started.
        return ""
    return result.stdout + result.stderr
