"""The shipped data."""

import pytest
from packaging.version import Version

from envbuilder.catalog.catalog import DATA
from envbuilder.catalog.model import LINUX_ARM, MACOS, PLATFORMS
from envbuilder.catalog.store import write_catalog


def test_every_row_cites_known_sources(catalog, cited):
    rows = (*catalog.builds, *catalog.pairs)
    assert [row for row in rows if not row.sources or set(row.sources) - cited] == []


@pytest.mark.parametrize("platform", PLATFORMS)
def test_each_platform_is_covered_from_its_first_release_to_the_newest(catalog, platform):
    first = Version({LINUX_ARM: "1.7.1", MACOS: "1.8.0"}.get(platform, "1.7.0"))
    covered = {build.torch for build in catalog.builds if build.platform == platform}
    minors = {build.torch.release[:2] for build in catalog.builds if build.torch >= first}
    assert min(covered) == first
    assert max(covered) == max(build.torch for build in catalog.builds)
    assert {torch.release[:2] for torch in covered} == minors


def test_every_build_can_be_found_somewhere(catalog):
    for build in catalog.builds:
        assert build.on_pypi or build.index_pythons, build
        assert bool(build.index_version) == bool(build.index_pythons), build
        assert not build.index_version or Version(build.index_version).public == str(build.torch)


def test_pypi_serves_one_variant_of_a_release_on_a_platform(catalog):
    places = [build.key[:2] for build in catalog.builds if build.on_pypi]
    assert len(places) == len(set(places))


def test_targets_are_of_the_builds_vendor(catalog):
    for build in catalog.builds:
        prefix = {"cuda": "sm_", "rocm": "gfx"}.get(build.accelerator, ())
        assert all(target.startswith(prefix) for target in build.targets), build


def test_every_release_has_a_torchvision(catalog):
    paired = {pair.torch for pair in catalog.pairs if pair.package == "torchvision"}
    assert paired == {build.torch for build in catalog.builds}


def test_writing_it_gives_the_same_bytes(catalog, tmp_path):
    write_catalog(catalog, tmp_path)
    names = sorted(path.name for path in tmp_path.iterdir())
    assert names == ["builds.csv", "catalog.toml", "pairs.csv"]
    for name in names:
        shipped = (DATA / name).read_bytes().replace(b"\r\n", b"\n")  # As git has it on Windows.
        assert (tmp_path / name).read_bytes() == shipped


def test_every_discrete_gpu_has_the_cuda_that_first_knew_it(catalog):
    """Without it, a plan cannot warn that its NVRTC is older than the GPU."""
    discrete = [a for a in catalog.architectures.values() if not a.integrated]
    assert [a.capability for a in discrete if not a.first_cuda] == []


def test_graphics_only_targets_are_the_integrated_ones_that_no_build_serves(catalog):
    served = {target for build in catalog.builds for target in build.targets}
    unserved = set(catalog.policy.integrated_gfx) - served - set(catalog.gfx_overrides)
    assert set(catalog.policy.graphics_only_gfx) == unserved
