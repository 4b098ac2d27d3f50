"""The compilers that an extension needs, and the variables that aim them at the target GPUs."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from envbuilder.catalog.catalog import Catalog
from envbuilder.catalog.model import LINUX, LINUX_ARM, Build, dotted
from envbuilder.gpucode import Capability
from envbuilder.lockfile.model import Lock
from envbuilder.machine.model import Gpu
from envbuilder.plan import rules
from envbuilder.plan.model import Plan
from envbuilder.util import process
from envbuilder.util.containment import Root
from envbuilder.util.errors import InstallError

_FIRST_CONDA_NVCC = 12  # conda-forge splits the toolkit into packages from this CUDA on.
_CONDA_TARGETS = {LINUX: "x86_64-linux", LINUX_ARM: "sbsa-linux"}


def conda_tools(plan: Plan) -> list[str]:
    """Return the conda specs of the compilers that the plan's extensions need."""
    names = [dependency.name for dependency in plan.extensions]
    gpus = plan.gpus
    return Toolchain(names, plan.build, gpus, plan.inputs.catalog, in_conda=True).conda_specs()


@dataclass(frozen=True)
class Toolchain:
    """What compiles these extensions against this build of torch, for these GPUs."""

    extensions: Sequence[str]
    build: Build
    gpus: Sequence[Gpu]
    catalog: Catalog
    in_conda: bool

    @classmethod
    def of(cls, lock: Lock, gpus: Sequence[Gpu], catalog: Catalog) -> "Toolchain":
        names = [extension.pin.name for extension in lock.extensions]
        return cls(names, lock.build, gpus, catalog, in_conda=lock.conda is not None)

    @property
    def _needs_nvcc(self) -> bool:
        return bool(self.extensions and self.gpus) and self.build.accelerator == "cuda"

    def conda_specs(self) -> list[str]:
        """Return the specs of nvcc, which brings a C++ compiler that it accepts, and of headers."""
        if not self._needs_nvcc or self.build.toolkit[0] < _FIRST_CONDA_NVCC:
            return []
        version = f"cuda-version {dotted(self.build.toolkit)}.*"
        return [version, "cuda-nvcc", "cuda-cudart-dev", "cuda-cccl"]

    def check(self, prefix: Path) -> dict[str, str]:
        """Raise if the extensions cannot be compiled. Return the variables that aim the build."""
        if not self.extensions:
            return {}
        names = " and ".join(self.extensions)
        folders = [prefix / "bin", prefix / "Scripts"]
        variables = {"PATH": os.pathsep.join([*map(str, folders), os.environ.get("PATH", "")])}
        from_conda = self.in_conda and bool(self.conda_specs())
        compiler = os.environ.get("CXX") or ("cl" if sys.platform == "win32" else "c++")
        if (not from_conda or sys.platform == "win32") and not shutil.which(compiler.split()[0]):
            raise InstallError(
                f"Building {names} needs a C++ compiler, and {compiler} is not on the PATH.",
                "Install one (`sudo apt-get install g++`, `sudo dnf install gcc-c++`), or set CXX.",
            )
        if self.build.accelerator == "rocm":
            variables["PYTORCH_ROCM_ARCH"] = ";".join(sorted({g.gfx for g in self.gpus if g.gfx}))
        if not self._needs_nvcc:
            return variables
        if from_conda:
            variables |= {"CUDA_HOME": str(prefix), **self._conda_compilers(prefix)}
            cuda = self.build.toolkit
        else:
            home, cuda = self._find_nvcc(names)
            variables["CUDA_HOME"] = str(home)
        targets = ";".join(map(str, self._capabilities(cuda)))
        # Most set-up scripts build for the CPU alone where they see no GPU, unless forced.
        return variables | {"TORCH_CUDA_ARCH_LIST": targets, "FORCE_CUDA": "1"}

    def build_variables(self, prefix: Path, scratch: Root) -> dict[str, str]:
        """Add the headers and libraries of torch's own wheels, which a toolkit may lack."""
        variables = self.check(prefix)
        if not self._needs_nvcc or sys.platform == "win32":
            return variables
        includes = []
        for number, wheel in enumerate(sorted(prefix.glob("lib/python3.*/site-packages/nvidia/*"))):
            # A flag cannot hold a prefix with spaces.
            link = scratch.symlink(f"include{number}", wheel / "include")
            # After the toolkit's own, so that nvcc sees the runtime headers of its own version.
            includes += ["-idirafter", str(link)]
            for runtime in wheel.glob("lib/libcudart.so.*"):
                if not (scratch.folder / "libcudart.so").exists():
                    scratch.symlink("libcudart.so", runtime)
        added = {
            "CPPFLAGS": " ".join(includes),
            "NVCC_APPEND_FLAGS": " ".join(f"-Xcompiler {flag}" for flag in includes),
            "LDFLAGS": f"-L{scratch.folder}",
        }
        return variables | {k: f"{os.environ.get(k, '')} {v}".strip() for k, v in added.items()}

    def _conda_compilers(self, prefix: Path) -> dict[str, str]:
        """Return what the compiler packages' activation scripts would set."""
        if self.build.platform not in _CONDA_TARGETS:
            return {}
        triplet = prefix / "bin" / f"{self.build.platform.partition('-')[2]}-conda-linux-gnu"
        toolkit = prefix / "targets" / _CONDA_TARGETS[self.build.platform]
        return {
            "CC": f"{triplet}-gcc",
            "CXX": f"{triplet}-g++",
            "CPATH": str(toolkit / "include"),
            "LIBRARY_PATH": str(toolkit / "lib"),
        }

    def _find_nvcc(self, names: str) -> tuple[Path, tuple[int, ...]]:
        """Return the home and version of an nvcc of torch's CUDA major, as torch demands."""
        major = self.build.toolkit[0]
        homes = [
            Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)
        ]
        if on_path := shutil.which("nvcc"):
            homes.append(Path(on_path).resolve().parents[1])
        homes += sorted(Path("/usr/local").glob("cuda*"), reverse=True)
        seen = []
        for home in homes:
            nvcc = shutil.which("nvcc", path=home / "bin")
            said = process.run([nvcc, "--version"], timeout=20).stdout if nvcc else ""
            if release := re.search(r"release (\d+)\.(\d+)", said):
                if int(release[1]) == major:
                    return home, (major, int(release[2]))
                seen.append(f"{release[1]}.{release[2]}")
        found = f"only {' and '.join(dict.fromkeys(seen))}" if seen else "none"
        conda = ", or use --backend conda, which supplies it" if major >= _FIRST_CONDA_NVCC else ""
        raise InstallError(
            f"Building {names} for torch {self.build} needs nvcc {major}.x. Found: {found}.",
            f"Install the CUDA {dotted(self.build.toolkit)} toolkit and set CUDA_HOME{conda}.",
        )

    def _capabilities(self, nvcc: tuple[int, ...]) -> list[Capability]:
        """Return each GPU's own or, for a GPU newer than the tools, the one that torch runs."""
        catalog, build, chosen = self.catalog, self.build, set()
        for gpu in self.gpus:
            if not gpu.capability:
                continue
            architecture = catalog.architectures.get(gpu.capability)
            served = rules.serving_targets(build.targets, gpu.capability, build.toolkit, catalog)
            known = architecture and architecture.first_cuda <= min(nvcc, build.toolkit)
            chosen.add(gpu.capability if known or not served else Capability.parse(served[-1]))
        return sorted(chosen)
