"""Tiny torch wheels, a small catalog, and a server that misbehaves in the middle of a file."""

import random
import struct
from datetime import date

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envbuilder.catalog.catalog import Catalog
from envbuilder.catalog.model import LINUX, LINUX_ARM, MACOS, WINDOWS, Build, Pair
from tests.support.libraries import dll, elf
from tests.support.wheels import wheel

CHECKED = date(2030, 1, 1)
CODE = {"sm_75": 100, "sm_80": 100, "sm_89": 1, "sm_100": 100, "sm_100a": 12, "compute_120": 9}
TARGETS = ("sm_75", "sm_80", "sm_100")
TAGS = {
    LINUX: "manylinux_2_28_x86_64",
    LINUX_ARM: "manylinux_2_34_aarch64",
    WINDOWS: "win_amd64",
    MACOS: "macosx_14_0_arm64",
}


def noise(size):
    """Bytes that do not compress."""
    return random.Random(size).randbytes(size)


def torch_wheel(
    version, variant=None, *, platform=LINUX, abi="cp312", code=CODE, cudnn="9.30.0.1", files=None
):
    """As PyPI has it when `variant` is given apart, and as PyTorch's index has it when labelled."""
    release, _, label = version.partition("+")
    variant = variant or label
    members, requires = {"torch/version.py": f"__version__ = '{release}+{variant}'\n"}, []
    if variant.startswith("cu") and platform == WINDOWS:
        members["torch/lib/torch_cuda.dll"] = dll(code)
    elif variant.startswith("cu"):
        members["torch/lib/libtorch_cuda.so"] = elf(code)
        members["torch/lib/libtorch_cuda_linalg.so"] = elf({"sm_50": 1})
        requires = [f'nvidia-cudnn-cu13=={cudnn}; platform_system == "Linux"'] if cudnn else []
    tag = f"{abi.rstrip('t')}-{abi}-{TAGS.get(platform, platform)}"
    return wheel("torch", version, requires=requires, files=members | (files or {}), tag=tag)


def companion(name, version, *requires, abi="cp312-cp312"):
    return wheel(name, version, requires=requires, tag=f"{abi}-{TAGS[LINUX]}")


def version_resource(major, minor, patch, build):
    return b"MZ..." + struct.pack("<II4H", 0xFEEF04BD, 0x10000, minor, major, build, patch)


def build(variant, **fields):
    return Build(Version("3.0.0"), LINUX, variant, date(2029, 12, 1), **fields)


def small_catalog(*more):
    """torch 3.0.0, of which PyPI's build has been measured."""
    served = build(
        "cu130",
        index_version="3.0.0+cu130",
        index_pythons=("3.12",),
        pypi_pythons=("3.12",),
        targets=TARGETS,
        cudnn="9.30.0.1",
        sources=("wheel-scan",),
    )
    pairs = {"torchaudio": "==3.0.0", "torchvision": "==1.0.0", "xformers": ">=0.1"}
    return Catalog(
        checked=CHECKED,
        torch_index="https://torch.example",
        builds=tuple(sorted((served, *more), key=lambda b: b.key)),
        pairs=tuple(
            Pair(served.torch, name, SpecifierSet(text), sources=("pypi-listing",))
            for name, text in pairs.items()
        ),
    )


def ignore_ranges(server):
    class Handler(server._http.RequestHandlerClass):
        def do_GET(self):  # noqa: N802
            del self.headers["Range"]
            super().do_GET()

    server._http.RequestHandlerClass = Handler


def break_off(server, times):
    """Hang up halfway through the next answers that are longer than 10 kB."""
    left = [times]

    class Handler(server._http.RequestHandlerClass):
        def do_GET(self):  # noqa: N802
            write = self.wfile.write

            def halved(data):
                if len(data) > 10_000 and left[0]:
                    left[0] -= 1
                    data = data[: len(data) // 2]
                return write(data)

            self.wfile.write = halved
            super().do_GET()

    server._http.RequestHandlerClass = Handler
