"""What NVML, `nvidia-smi` or the kernel says of the driver and the cards."""

from dataclasses import dataclass

from envbuilder.gpucode import Capability

# A machine file holds its problems as text, and doctor tells these two apart by it.
CONTAINER_WITHOUT_GPU = "This container was started without access to the GPU."
MISMATCH = (
    "Driver/library version mismatch: NVIDIA's libraries are not those of the loaded kernel "
    "module, as happens after a driver upgrade. Reboot."
)


@dataclass(frozen=True)
class Card:
    name: str | None = None
    capability: Capability | None = None
    memory_mib: int | None = None
    device_id: str | None = None
    uuid: str = ""
    mig: bool = False
    address: str = ""
    """On the PCI bus, as Linux writes it."""
    lost: bool = False
    """The driver counts it and cannot open it."""


@dataclass(frozen=True)
class Reading:
    source: str
    driver: str | None = None
    cuda: str | None = None
    cards: tuple[Card, ...] = ()
    problems: tuple[str, ...] = ()
    installed: bool = True
    """There is some part of a driver, even if its kernel module is not loaded."""
    broken: bool = False
    """The driver is installed and does not work."""
    timed_out: bool = False

    @property
    def working(self) -> bool:
        return any(not card.lost for card in self.cards)
