"""What the address or the label of a wheel says about the torch and the Python that it is for."""

import re
from dataclasses import dataclass
from functools import cache
from urllib.parse import unquote

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envbuilder.catalog.model import Build, dotted, numbers
from envbuilder.project.model import Dependency
from envbuilder.project.tables import table


@dataclass(frozen=True)
class Mark:
    """Any part may be unknown, and then fits everything."""

    torch: tuple[int, ...] = ()
    """A series such as 2.1, or one release."""
    cuda: str = ""
    """12, or 121 for 12.1."""
    cpu: bool = False
    cxx11_abi: bool | None = None

    def __str__(self) -> str:
        torch = f"torch {dotted(self.torch)}" if self.torch else "a torch"
        accelerator = f" cu{self.cuda}" if self.cuda else " cpu" * self.cpu
        abis = {None: "", True: " with the C++11 ABI", False: " without the C++11 ABI"}
        return f"{torch}{accelerator}{abis[self.cxx11_abi]}"

    def fits(self, build: Build) -> bool:
        """Tell whether such a wheel loads with the build. CUDA's minor version does not matter."""
        is_cuda = build.accelerator == "cuda"
        if self.cuda and not (is_cuda and self.cuda.startswith(str(build.toolkit[0]))):
            return False
        if self.cpu and build.accelerator != "cpu":
            return False
        abi = has_cxx11_abi(build.torch, build.variant)
        if build.platform.startswith("linux") and self.cxx11_abi not in (None, abi):
            return False
        return build.torch.release[: len(self.torch)] == self.torch


@cache
def has_cxx11_abi(torch: Version, variant: str) -> bool:
    for entry in table("publishers")["cxx11-abi"]:
        if torch in SpecifierSet(entry["torch"]) and variant in entry.get("variants", [variant]):
            return True
    return False


@cache
def mark_of(text: str) -> Mark:
    """Return what a URL or a version says about torch."""
    text = unquote(re.split("[?#]", text)[0])
    for pattern in table("publishers")["marks"]:
        if match := re.search(pattern, text, re.IGNORECASE | re.ASCII):
            parts = {name: value for name, value in match.groupdict().items() if value}
            return Mark(
                torch=_torch(parts),
                cuda=parts.get("cuda", "").replace(".", ""),
                cpu="cpu" in parts,
                cxx11_abi=parts["abi"].lower() == "true" if "abi" in parts else None,
            )
    return Mark()


def _torch(parts: dict[str, str]) -> tuple[int, ...]:
    if digits := parts.get("series"):
        return int(digits[0]), int(digits[1:])
    if digits := parts.get("release"):
        return int(digits[0]), int(digits[1:-1]), int(digits[-1])
    return numbers(parts["torch"]) if "torch" in parts else ()


def is_for_python(url: str, python: str) -> bool:
    """Tell whether a wheel, or a page of them, may serve the Python, going by its address."""
    named = re.search(r"-cp3(\d\d?)-cp3|/py3(\d\d?)_cu", url)
    return named is None or f"3.{named[1] or named[2]}" == python


def without_label(dependency: Dependency) -> SpecifierSet:
    """Return its versions without a label that names a build, as `==2.1.2+pt21cu121` has."""
    clauses = []
    for clause in dependency.requirement.specifier:
        is_labelled = clause.operator == "==" and mark_of(clause.version) != Mark()
        clauses.append(str(clause).partition("+")[0] if is_labelled else str(clause))
    return SpecifierSet(",".join(clauses))
