"""Which driver a machine should have, and the facts assumed where none are given."""

from collections.abc import Iterable

from envbuilder.catalog.catalog import Catalog
from envbuilder.catalog.model import MACOS, Architecture
from envbuilder.machine.model import Gpu, Machine


def architectures_of(gpus: Iterable[Gpu], catalog: Catalog) -> list[Architecture]:
    known = (catalog.architecture(gpu.capability) for gpu in gpus)
    return [architecture for architecture in known if architecture]


def recommended_branch(gpus: Iterable[Gpu], catalog: Catalog) -> int:
    architectures = architectures_of(gpus, catalog)
    wanted = max([catalog.policy.assumed_driver, *(a.first_branch or 0 for a in architectures)])
    return min([wanted, *(a.last_branch for a in architectures if a.last_branch)])


def driver_advice(gpus: tuple[Gpu, ...], catalog: Catalog) -> str:
    if any(gpu.vendor == "nvidia" and not gpu.capability for gpu in gpus):
        return "The catalog does not know this model. Install the driver that NVIDIA lists for it."
    architectures = architectures_of(gpus, catalog)
    branch = recommended_branch(gpus, catalog)
    needed = {architecture.kernel_module for architecture in architectures}
    if {"open", "proprietary"} <= needed:
        return "These GPUs need different kernel modules, so no one driver serves them all."
    if any(branch < (architecture.first_branch or 0) for architecture in architectures):
        return "These GPUs need different driver branches, so no one driver serves them all."
    module = "proprietary" if "proprietary" in needed else "open"
    return f"Install NVIDIA's driver branch {branch} with the {module} kernel module, then reboot."


def with_assumptions(machine: Machine, catalog: Catalog) -> Machine:
    """Fill in the driver and system versions that planning needs, each marked as assumed."""
    gpus, policy = machine.deciding_gpus(), catalog.policy
    if not machine.driver and any(gpu.vendor == "nvidia" for gpu in gpus):
        machine = machine.with_facts("assumed", driver=str(recommended_branch(gpus, catalog)))
    if not machine.glibc and not machine.musl and machine.platform.startswith("linux"):
        machine = machine.with_facts("assumed", glibc=policy.assumed_glibc)
    if not machine.macos and machine.platform == MACOS:
        machine = machine.with_facts("assumed", macos=policy.assumed_macos)
    return machine
