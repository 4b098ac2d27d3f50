"""Which releases of torchvision, torchaudio and the like go with a new torch release."""

from dataclasses import replace
from datetime import date
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envbuilder.catalog.catalog import Catalog
from envbuilder.catalog.listing import Offer, offers
from envbuilder.catalog.measure import Wheel
from envbuilder.catalog.model import LINUX, Pair
from envbuilder.index import Index

_CARRIED = ("neighbour",)
_READ = ("wheel-metadata", "pypi-listing")


def renewed_pairs(catalog: Catalog, index: Index) -> tuple[Pair, ...]:
    """Return the catalog's pairs, with those of every release that has none yet.

    A pair of torch's family that had to be carried over is looked for again each time, since
    its package may be published after torch.
    """
    companions = _Companions(index)
    released = {build.torch: build.released for build in catalog.builds}
    pairs: list[Pair] = []
    before: list[Pair] = []
    for torch in sorted(released):
        later = (day for other, day in released.items() if other > torch and day > released[torch])
        superseded = min(later, default=date.max)
        current = catalog.pairs_of(torch) or [
            replace(pair, torch=torch, inferred=True, sources=_CARRIED) for pair in before
        ]
        before = []
        for pair in current:
            if pair.sources == _CARRIED and pair.package in catalog.policy.family:
                pair = companions.pair(pair, superseded) or pair
            before.append(pair)
        pairs += before
    return tuple(pairs)


class _Companions:
    """The family's releases on the main index. Each page and each wheel is read once."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._offers = cache(self._read_offers)
        self._torch_needed = cache(self._read_torch_needed)

    def pair(self, carried: Pair, superseded: date) -> Pair | None:
        """Return the release that pins this torch, else the newest of its time that admits it."""
        fitting = [
            offer for offer in self._since(carried) if carried.torch in self._torch_needed(offer)
        ]
        if not fitting:
            return None
        pinned = [o for o in fitting if any(c.operator == "==" for c in self._torch_needed(o))]
        timely = [offer for offer in fitting if (offer.uploaded or date.min) < superseded]
        chosen = (pinned or timely or fitting[:1])[-1]
        return replace(
            carried,
            specifier=SpecifierSet(f"=={chosen.release}"),
            pythons=chosen.pythons,
            inferred=not self._torch_needed(chosen),
            sources=_READ,
        )

    def _since(self, carried: Pair) -> list[Offer]:
        """Return the releases from the one that the torch before had, oldest first."""
        bounds = (c.version.removesuffix(".*") for c in carried.specifier)
        oldest = min(map(Version, bounds), default=Version("0"))
        return [offer for offer in self._offers(carried.package) if offer.release >= oldest]

    def _read_offers(self, package: str) -> list[Offer]:
        listed = offers(self._index.files(package))
        return [offer for offer in listed if offer.platform == LINUX and offer.available]

    def _read_torch_needed(self, offer: Offer) -> SpecifierSet:
        with self._index.open_wheel(offer.sample) as archive:
            requirements = Wheel(offer.sample.name, archive).requirements()
        return next((r.specifier for r in requirements if r.name == "torch"), SpecifierSet())
