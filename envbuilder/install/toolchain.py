"""The compilers that an extension needs, and the variables that aim them at the target GPUs."""

import os
import re
import shutil
import sys
from pathlib import Path

from envbuilder.catalog.model import LINUX, LINUX_ARM, dotted
from envbuilder.gpucode import Capability
from envbuilder.plan import rules
from envbuilder.plan.model import Plan
from envbuilder.util import process
from envbuilder.util.containment import Root
from envbuilder.util.errors import InstallError

_FIRST_CONDA_NVCC = 12  # conda-forge splits the toolkit into packages from this CUDA on.
_CONDA_TARGETS = {LINUX: "x86_64-linux", LINUX_ARM: "sbsa-linux"}


def _needs_nvcc(plan: Plan) -> bool:
    return bool(plan.extensions) and plan.build.accelerator == "cuda" and bool(plan.inputs.gpus)


def conda_tools(plan: Plan) -> list[str]:
    """Conda specs for nvcc, which brings a C++ compiler that it accepts, and CUDA's headers."""
    if not _needs_nvcc(plan) or plan.build.toolkit[0] < _FIRST_CONDA_NVCC:
        return []
    return [
        f"cuda-version {dotted(plan.build.toolkit)}.*",
        "cuda-nvcc",
        "cuda-cudart-dev",
        "cuda-cccl",
    ]


def check_toolchain(plan: Plan, prefix: Path) -> dict[str, str]:
    """Raise if the plan's extensions cannot be compiled. Otherwise, the variables to build with."""
    if not plan.extensions:
        return {}
    names = " and ".join(dependency.name for dependency in plan.extensions)
    folders = [prefix / "bin", prefix / "Scripts"]
    variables = {"PATH": os.pathsep.join([*map(str, folders), os.environ.get("PATH", "")])}
    from_conda = plan.inputs.overrides.backend == "conda" and conda_tools(plan)
    compiler = os.environ.get("CXX") or ("cl" if sys.platform == "win32" else "c++")
    if (not from_conda or sys.platform == "win32") and not shutil.which(compiler.split()[0]):
        raise InstallError(
            f"Building {names} needs a C++ compiler, and {compiler} is not on the PATH.",
            "Install one (`sudo apt-get install g++`, `sudo dnf install gcc-c++`), or set CXX.",
        )
    if plan.build.accelerator == "rocm":
        variables["PYTORCH_ROCM_ARCH"] = ";".join(
            sorted({g.gfx for _, g in plan.inputs.gpus if g.gfx})
        )
    if not _needs_nvcc(plan):
        return variables
    if from_conda:
        variables |= {"CUDA_HOME": str(prefix), **_conda_compilers(plan, prefix)}
        cuda = plan.build.toolkit
    else:
        home, cuda = _find_nvcc(plan, names)
        variables["CUDA_HOME"] = str(home)
    targets = ";".join(map(str, _capabilities(plan, cuda)))
    # Most set-up scripts build for the CPU alone where they see no GPU, unless forced.
    return variables | {"TORCH_CUDA_ARCH_LIST": targets, "FORCE_CUDA": "1"}


def build_variables(plan: Plan, prefix: Path, scratch: Path) -> dict[str, str]:
    """torch's runtime wheels make up for a toolkit that has nvcc and little else."""
    variables = check_toolchain(plan, prefix)
    if not _needs_nvcc(plan) or sys.platform == "win32":
        return variables
    includes = []
    for number, wheel in enumerate(sorted(prefix.glob("lib/python3.*/site-packages/nvidia/*"))):
        # A flag cannot hold a prefix with spaces.
        link = Root(scratch).symlink(f"include{number}", wheel / "include")
        # After the toolkit's own, so that nvcc sees the runtime headers of its own version.
        includes += ["-idirafter", str(link)]
        for runtime in wheel.glob("lib/libcudart.so.*"):
            if not (scratch / "libcudart.so").exists():
                Root(scratch).symlink("libcudart.so", runtime)
    added = {
        "CPPFLAGS": " ".join(includes),
        "NVCC_APPEND_FLAGS": " ".join(f"-Xcompiler {flag}" for flag in includes),
        "LDFLAGS": f"-L{scratch}",
    }
    return variables | {k: f"{os.environ.get(k, '')} {v}".strip() for k, v in added.items()}


def _conda_compilers(plan: Plan, prefix: Path) -> dict[str, str]:
    """What the compiler packages' activation scripts would set."""
    if plan.inputs.platform not in _CONDA_TARGETS:
        return {}
    triplet = prefix / "bin" / f"{plan.inputs.platform.partition('-')[2]}-conda-linux-gnu"
    toolkit = prefix / "targets" / _CONDA_TARGETS[plan.inputs.platform]
    return {
        "CC": f"{triplet}-gcc",
        "CXX": f"{triplet}-g++",
        "CPATH": str(toolkit / "include"),
        "LIBRARY_PATH": str(toolkit / "lib"),
    }


def _find_nvcc(plan: Plan, names: str) -> tuple[Path, tuple[int, ...]]:
    """torch builds only with an nvcc of its own CUDA major."""
    major = plan.build.toolkit[0]
    homes = [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)]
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
        f"Building {names} for torch {plan.build} needs nvcc {major}.x. Found: {found}.",
        f"Install the CUDA {dotted(plan.build.toolkit)} toolkit and set CUDA_HOME{conda}.",
    )


def _capabilities(plan: Plan, nvcc: tuple[int, ...]) -> list[Capability]:
    """Each GPU's own or, for a GPU newer than the tools, the one that torch runs there."""
    catalog, build, chosen = plan.inputs.catalog, plan.build, set()
    for _, gpu in plan.inputs.gpus:
        if not gpu.capability:
            continue
        architecture = catalog.architectures.get(gpu.capability)
        served = rules.serving_targets(build.targets, gpu.capability, build.toolkit, catalog)
        known = architecture and architecture.first_cuda <= min(nvcc, build.toolkit)
        chosen.add(gpu.capability if known or not served else Capability.parse(served[-1]))
    return sorted(chosen)
