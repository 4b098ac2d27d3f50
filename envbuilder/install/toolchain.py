"""The compilers that an extension needs, and the variables that aim them at the target GPUs."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from envbuilder.catalog.model import LINUX, LINUX_ARM, Build, dotted
from envbuilder.gpucode import Capability
from envbuilder.machine.model import Gpu
from envbuilder.plan import rules
from envbuilder.plan.model import Plan
from envbuilder.tools.toolbox import Toolbox
from envbuilder.util import process
from envbuilder.util.containment import Root
from envbuilder.util.errors import InstallError

_FIRST_CONDA_NVCC = 12  # conda-forge splits the toolkit into packages from this CUDA on.
_CONDA_TARGETS = {LINUX: "x86_64-linux", LINUX_ARM: "sbsa-linux"}


def conda_tools(plan: Plan) -> list[str]:
    """Return the conda specs of the compilers that the plan's extensions need."""
    return _conda_specs(plan.build) if plan.extensions and plan.gpus else []


def _conda_specs(build: Build) -> list[str]:
    """Return the specs of nvcc, which brings a C++ compiler that it accepts, and of headers."""
    if build.accelerator != "cuda" or build.toolkit[0] < _FIRST_CONDA_NVCC:
        return []
    return [f"cuda-version {dotted(build.toolkit)}.*", "cuda-nvcc", "cuda-cudart-dev", "cuda-cccl"]


@dataclass(frozen=True)
class Toolchain:
    """What compiles extensions against this build of torch, for these GPUs."""

    build: Build
    gpus: Sequence[Gpu]
    tools: Toolbox

    @property
    def targets(self) -> tuple[str, ...]:
        """Return the GPU targets that an extension is compiled for. Nothing is run or fetched."""
        if self.build.accelerator == "rocm":
            return tuple(sorted({gpu.gfx for gpu in self.gpus if gpu.gfx}))
        return tuple(map(str, self._capabilities(self.build.toolkit))) if self._for_cuda else ()

    def check(self, names: Sequence[str], prefix: Path, *, cuda: bool) -> None:
        """Raise if the named packages cannot be compiled. `cuda` says that they have CUDA files."""
        self._variables(names, prefix, cuda=cuda)

    def activation_variables(self, prefix: Path) -> dict[str, str]:
        """Return the variables with which code compiles at run time."""
        variables = self._variables(["CUDA code at run time"], prefix, cuda=True)
        return {name: value for name, value in variables.items() if name != "PATH"}

    @property
    def _for_cuda(self) -> bool:
        return bool(self.gpus) and self.build.accelerator == "cuda"

    def _variables(self, extensions: Sequence[str], prefix: Path, *, cuda: bool) -> dict[str, str]:
        if not extensions:
            return {}
        names = " and ".join(extensions)
        folders = [prefix / "bin", prefix / "Scripts"]
        variables = {"PATH": os.pathsep.join([*map(str, folders), os.environ.get("PATH", "")])}
        in_conda = self.tools.settings.backend == "conda" or (prefix / "conda-meta").is_dir()
        from_conda = in_conda and cuda and self._for_cuda and bool(_conda_specs(self.build))
        compiler = os.environ.get("CXX") or ("cl" if sys.platform == "win32" else "c++")
        if (not from_conda or sys.platform == "win32") and not shutil.which(compiler.split()[0]):
            raise InstallError(
                f"Building {names} needs a C++ compiler, and {compiler} is not on the PATH.",
                "Install one (`sudo apt-get install g++`, `sudo dnf install gcc-c++`), or set CXX.",
            )
        if self.build.accelerator == "rocm":
            variables["PYTORCH_ROCM_ARCH"] = ";".join(self.targets)
        if not (cuda and self._for_cuda):
            return variables
        if from_conda:
            variables |= {"CUDA_HOME": str(prefix), **self._conda_compilers(prefix)}
            version = self.build.toolkit
        else:
            home, version = self._find_nvcc(names)
            variables["CUDA_HOME"] = str(home)
        targets = ";".join(map(str, self._capabilities(version)))
        # Most set-up scripts build for the CPU alone where they see no GPU, unless forced.
        return variables | {"TORCH_CUDA_ARCH_LIST": targets, "FORCE_CUDA": "1"}

    def build_variables(
        self, names: Sequence[str], prefix: Path, scratch: Root, *, cuda: bool
    ) -> dict[str, str]:
        """Add the headers and libraries of torch's own wheels, which a toolkit may lack."""
        variables = self._variables(names, prefix, cuda=cuda)
        if not (cuda and self._for_cuda) or sys.platform == "win32":
            return variables
        includes = []
        for number, wheel in enumerate(
            sorted(prefix.glob("lib/python3.*/site-packages/nvidia/*/"))
        ):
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
        catalog, build, chosen = self.tools.catalog, self.build, set()
        for gpu in self.gpus:
            if not gpu.capability:
                continue
            architecture = catalog.architectures.get(gpu.capability)
            served = rules.serving_targets(build.targets, gpu.capability, build.toolkit, catalog)
            known = architecture and architecture.first_cuda <= min(nvcc, build.toolkit)
            chosen.add(gpu.capability if known or not served else Capability.parse(served[-1]))
        return sorted(chosen)
