"""What the Linux kernel shows of GPUs, with or without their drivers."""

import re
from dataclasses import dataclass

from envbuilder.catalog.catalog import Catalog
from envbuilder.machine.host import Host
from envbuilder.machine.model import Gpu

_VENDORS = {"0x10de": "nvidia", "0x1002": "amd", "0x8086": "intel"}
_DISPLAY, _ACCELERATOR = "0x03", "0x12"


@dataclass(frozen=True)
class PciDevice:
    vendor: str
    device_id: str
    address: str
    driver: str
    """The kernel module that holds it, if any does."""


def pci_gpus(host: Host) -> list[PciDevice]:
    devices = []
    for folder in host.glob("sys/bus/pci/devices/*"):
        vendor = _VENDORS.get(host.read(folder / "vendor"))
        kinds = (_DISPLAY, _ACCELERATOR) if vendor == "amd" else (_DISPLAY,)
        if vendor and host.read(folder / "class").startswith(kinds):
            link = folder / "driver"
            driver = link.readlink().name if link.is_symlink() else ""
            device_id = host.read(folder / "device").removeprefix("0x")
            # A card set aside for a virtual machine is not this machine's to use.
            if driver not in ("vfio-pci", "pci-stub"):
                devices.append(PciDevice(vendor, device_id, folder.name, driver))
    return devices


def kernel_module_version(host: Host) -> str | None:
    """Return the version of NVIDIA's kernel module, if it is loaded."""
    text = host.read("sys/module/nvidia/version") or host.read("proc/driver/nvidia/version")
    # The second line gives the compiler's version.
    match = re.search(r"\b\d{3,4}\.\d{1,4}(\.\d{1,4})?\b", text.partition("\n")[0], re.ASCII)
    return match[0] if match else None


def jetson(host: Host, catalog: Catalog) -> Gpu | None:
    chips = re.findall(r"nvidia,(tegra\d+)", host.read("proc/device-tree/compatible"))
    if not chips:
        return None
    model = next((known for known in catalog.gpus if set(chips) & set(known.device_ids)), None)
    if not model:
        return None
    gpu = Gpu.of_model(model)
    name = host.read("proc/device-tree/model").rstrip("\0") or gpu.name
    return Gpu(name, "nvidia", gpu.capability, integrated=True, source="device-tree")


def amd_gpus(host: Host, devices: list[PciDevice], catalog: Catalog) -> list[Gpu]:
    """Read AMD's GPUs from KFD, the kernel's compute interface, or else from the PCI ids."""
    gpus = []
    nodes = host.glob("sys/class/kfd/kfd/topology/nodes/*/properties")
    for path in sorted(nodes, key=lambda path: len(path.parent.name)):  # As ROCm: 10 after 9.
        node = {key: int(n) for key, n in re.findall(r"(?m)^(\w+) (\d{1,20})$", host.read(path))}
        if node.get("simd_count"):
            banks = (host.read(bank) for bank in path.parent.glob("mem_banks/*/properties"))
            memory = sum(map(int, re.findall(r"size_in_bytes (\d{1,20})\b", "\n".join(banks))))
            gfx = _gfx(node.get("gfx_target_version", 0))
            gpus.append(_amd(f"{node.get('device_id', 0):04x}", gfx, memory, "kfd", catalog))
    return gpus or [
        _amd(d.device_id, None, 0, "pci", catalog) for d in devices if d.vendor == "amd"
    ]


def intel_gpus(devices: list[PciDevice]) -> list[Gpu]:
    """Return Intel's GPUs. The processor's own graphics are always at one address."""
    return [
        Gpu(
            f"Intel GPU {device.device_id}",
            "intel",
            integrated=device.address.endswith(":00:02.0"),
            source="pci",
        )
        for device in devices
        if device.vendor == "intel"
    ]


def _gfx(version: int) -> str | None:
    """Name a target from its major, minor and stepping, two digits each: 90010 is gfx90a."""
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}" if version else None


def _amd(device_id: str, gfx: str | None, memory: int, source: str, catalog: Catalog) -> Gpu:
    models = [model for model in catalog.gpus if model.vendor == "amd"]
    same_id = [model for model in models if device_id in model.device_ids]
    gfx = gfx or (same_id[0].target if same_id else None)
    return Gpu(
        name=" / ".join(model.name for model in same_id) or f"AMD GPU {device_id}",
        vendor="amd",
        gfx=gfx,
        memory_mib=memory // 2**20 or None,
        integrated=gfx in catalog.policy.integrated_gfx,
        source=source,
    )
