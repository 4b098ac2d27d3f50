"""Scripts that stand in for nvcc and gcc, on a machine that has no others."""

import io
import shlex
import shutil
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from envbuilder.catalog.model import LINUX
from envbuilder.config.settings import load_settings
from envbuilder.gpucode import Capability
from envbuilder.install.compiling.toolchain import Toolchain
from envbuilder.machine.model import Gpu
from envbuilder.tools.toolbox import Toolbox
from envbuilder.util.containment import Root
from envbuilder.util.progress import Progress
from tests.support.wheels import wheel

T4 = Gpu("T4", "nvidia", Capability(7, 5))
H100 = Gpu("H100", "nvidia", Capability(9, 0))
B200 = Gpu("B200", "nvidia", Capability(10, 0))
_ECHO = 'printf "%s\\n" "$0" "$CPLUS_INCLUDE_PATH" "$@"\n'


def nvcc_script(version, error=""):
    """It prints its path, its include path and its arguments, or fails with the error."""
    failure = f"echo {shlex.quote(error)} >&2; exit 1\n" if error else ""
    return (
        "#!/bin/sh\n"
        f'case "$*" in *--version*) echo "Cuda compilation tools, release {version}"; exit; esac\n'
        'case "$*" in *--verbose*) echo "#\\$ _HERE_=${0%/*}" >&2; exit 1; esac\n'
        f"{failure}{_ECHO}"
    )


def gcc_script(major, macros=""):
    return (
        "#!/bin/sh\n"
        f'case "$*" in *-dM*) echo "#define __GNUC__ {major} {macros}"; exit; esac\n{_ECHO}'
    )


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def toolkit(home, version, error=""):
    (home / "include").mkdir(parents=True)
    (home / "include/cuda_runtime.h").touch()
    return program(home / "bin/nvcc", nvcc_script(version, error))


def toolkit_wheel(version):
    files = {
        "nvidia/cu13/bin/nvcc": nvcc_script(version),
        "nvidia/cu13/include/cuda_runtime.h": "",
    }
    plain, packed = wheel("cuda-toolkit", f"{version}.1", files=files), io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(plain.data)) as source, zipfile.ZipFile(packed, "w") as target:
        for member in source.infolist():
            data = source.read(member)
            member.external_attr = 0o100755 << 16
            target.writestr(member, data)
    return replace(plain, data=packed.getvalue())


def publish_nvcc(channel, version):
    """Publish it as conda-forge lays it out."""
    files = {"bin/nvcc": nvcc_script(version), "targets/x86_64-linux/include/cuda_runtime.h": ""}
    channel.add("cuda-version", version, {"version": version})
    channel.add("cuda-nvcc-impl", version, files, [f"cuda-version {version}.*"])
    for name in ("cuda-cudart-dev", "cuda-cccl", "cuda-driver-dev", "cuda-profiler-api"):
        channel.add(name, "1", {name: ""})
    for name in ("cublas", "curand", "cusolver", "cusparse"):
        channel.add(f"lib{name}-dev", "1", {f"targets/x86_64-linux/include/{name}.h": ""})


def publish_gcc(channel, major):
    files = {f"bin/x86_64-conda-linux-gnu-{name}": gcc_script(major) for name in ("gcc", "g++")}
    channel.add("sysroot_linux-64", "2.28", {"sysroot": ""})
    channel.add("gxx_impl_linux-64", f"{major}.4", files)


class Call:
    """What reached a stand-in."""

    def __init__(self, *command):
        lines = subprocess.check_output(command, text=True).splitlines()
        self.program, self.arguments = Path(lines[0]), lines[2:]
        self.includes = [Path(folder).resolve() for folder in lines[1].split(":") if folder]


class Bench:
    """A machine with gcc 11 and no nvcc, and an environment with torch and cuBLAS's wheel."""

    def __init__(self, folder, catalog):
        self.folder, self.catalog = folder, catalog
        self.bin, self.system = folder / "usr/bin", folder / "usr/local"
        self.prefix = folder / "my research/.venv"
        self.site = self.prefix / "lib/python3.11/site-packages"
        self.install("torch", "nvidia_cublas_cu12")
        self.scratch = Root(folder / "scratch")
        self.scratch.make_folder()
        self.install_gcc(11)
        (self.bin / "uname").symlink_to(shutil.which("uname"))

    def install(self, *names):
        for name in names:
            program(self.site / f"{name}-1.0.dist-info/METADATA", "")

    def install_gcc(self, major, suffix=""):
        program(self.bin / f"gcc{suffix}", gcc_script(major))
        compiler = program(self.bin / f"g++{suffix}", gcc_script(major))
        if not (self.bin / "c++").exists():
            (self.bin / "c++").symlink_to(compiler)
            (self.bin / "cc").symlink_to(self.bin / "gcc")

    def remove_gcc(self):
        for name in ("gcc", "g++", "cc", "c++"):
            (self.bin / name).unlink()

    def toolchain(self, build="2.9.0 cu126", gpus=(T4,), locked=(), project=None, **flags):
        torch, variant = build.split()
        tools = Toolbox(load_settings(flags, project), self.catalog, Progress())
        return Toolchain(self.catalog.build(Version(torch), LINUX, variant), gpus, tools, locked)

    def check(self, *arguments, cuda=True, **options):
        self.toolchain(*arguments, **options).check(["ops"], self.prefix, cuda=cuda)

    def variables(self, *arguments, cuda=True, **options):
        toolchain = self.toolchain(*arguments, **options)
        return toolchain.build_variables(["ops"], self.prefix, self.scratch, cuda=cuda)

    def chosen(self, *arguments, **options):
        """Return the nvcc and the C++ compiler that a build would start."""
        variables = self.variables(*arguments, **options)
        nvcc = Call(f"{variables['CUDA_HOME']}/bin/nvcc")
        assert nvcc.arguments == ["-ccbin", variables["CXX"]]
        return nvcc.program, Call(variables["CXX"]).program
