"""Which GPUs `CUDA_VISIBLE_DEVICES` and its AMD counterparts leave to a process."""

import re
from collections.abc import Mapping, Sequence

from envbuilder.machine.reading import Card

VARIABLE = "CUDA_VISIBLE_DEVICES"


def visible_cards(cards: Sequence[Card], environ: Mapping[str, str]) -> set[int] | None:
    """Return the positions of the visible cards, or None if only CUDA could tell.

    CUDA numbers the fastest card first unless told to follow the bus. Among cards of several
    models, a number therefore names none in particular.
    """
    if VARIABLE not in environ:
        return set(range(len(cards)))
    entries = [entry.strip() for entry in environ[VARIABLE].split(",")]
    if entries[0].startswith("MIG-"):
        return {i for i, card in enumerate(cards) if card.mig} or None
    working = [card for card in cards if not card.lost]
    if entries[0].startswith("GPU-"):
        return _by_uuid(entries, cards) if all(card.uuid for card in working) else None
    order = list(range(len(cards)))
    if all(card.address for card in cards):  # NVML does not promise to follow the bus.
        order.sort(key=lambda i: cards[i].address)
    visible = {order[number] for number in _unless_repeated(_numbers(entries, len(cards)))}
    in_bus_order = (
        environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len({c.name for c in working}) == 1
    )
    return visible if in_bus_order or len(visible) in (0, len(cards)) else None


def amd_order(count: int, environ: Mapping[str, str]) -> list[int] | None:
    """Return the kernel's number for each AMD GPU in torch's order, or None if UUIDs name them."""
    order = list(range(count))
    # ROCm's runtime filters first, and HIP then filters what is left.
    hip = environ.get("HIP_VISIBLE_DEVICES") or environ.get(VARIABLE)
    for setting in (environ.get("ROCR_VISIBLE_DEVICES"), hip):
        if setting and "GPU-" in setting:
            return None
        if setting:
            entries = [entry.strip() for entry in setting.split(",")]
            order = [order[number] for number in _numbers(entries, len(order))]
    return order


def _by_uuid(entries: list[str], cards: Sequence[Card]) -> set[int]:
    named = []
    for entry in entries:
        matches = [i for i, card in enumerate(cards) if entry and card.uuid.startswith(entry)]
        if len(matches) != 1:
            break
        named += matches
    return _unless_repeated(named)


def _numbers(entries: list[str], count: int) -> list[int]:
    """Read the digits that each entry begins with, as CUDA does, until one names no card."""
    named = []
    for entry in entries:
        number = re.match(r"[+-]?\d{1,9}", entry, re.ASCII)
        if not number or int(number[0]) not in range(count):
            break
        named.append(int(number[0]))
    return named


def _unless_repeated(named: list[int]) -> set[int]:
    """Return the cards, or none if one is named twice, as CUDA does."""
    return set(named) if len(set(named)) == len(named) else set()
