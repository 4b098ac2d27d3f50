from dataclasses import replace
from datetime import date

import pytest
from packaging.version import Version

from envbuilder.catalog.model import LINUX, LINUX_ARM, MACOS, WINDOWS, Build
from envbuilder.catalog.refresh import differences, refresh
from envbuilder.catalog.store import read_catalog, write_catalog
from envbuilder.config.settings import load_settings
from envbuilder.util.progress import Progress
from tests.catalog.indexes import (
    TARGETS,
    build,
    noise,
    small_catalog,
    torch_wheel,
    version_resource,
)
from tests.support.libraries import elf
from tests.support.server import IndexServer

OLD, NEW = Version("3.0.0"), Version("3.1.0")


def downloads(server):
    return {path for path in server.requests if path.endswith(".whl")}


def test_nothing_new_changes_only_the_date_and_opens_no_wheel(server, refreshed):
    assert refreshed() == replace(small_catalog(), checked=refreshed.today)
    assert not downloads(server)


def test_a_new_release_is_found_on_every_platform(server, refreshed):
    server.add(
        torch_wheel("3.1.0", "cu140"),
        torch_wheel("3.1.0", "cu140", abi="cp39"),
        torch_wheel("3.1.0", "cu140", platform=LINUX_ARM, code={"sm_90a": 9}, cudnn="9.31.0.2"),
        torch_wheel("3.1.0", "cpu", platform=WINDOWS),
        torch_wheel("3.1.0", "cpu", platform=MACOS),
        uploaded="2030-03-04",
    )
    server.add_torch("cu140", torch_wheel("3.1.0+cu140"))
    new = refreshed()
    assert new.build(NEW, LINUX, "cu140") == Build(
        NEW,
        LINUX,
        "cu140",
        date(2030, 3, 4),
        index_version="3.1.0+cu140",
        index_pythons=("3.12",),
        pypi_pythons=("3.9", "3.12"),
        min_os="2.28",
        targets=TARGETS,
        cudnn="9.30.0.1",
        sources=("wheel-scan", "pypi-listing", "index-listing"),
    )
    assert differences(small_catalog(), new)[:4] == [
        "+ torch 3.1.0 cu140 linux-aarch64: sm_90a, cuDNN 9.31.0.2",
        "+ torch 3.1.0 cu140 linux-x86_64: sm_75 sm_80 sm_100, cuDNN 9.30.0.1",
        "+ torch 3.1.0 cpu macos-arm64: Python 3.12",
        "+ torch 3.1.0 cpu windows-x86_64: Python 3.12",
    ]
    assert [b.min_os for b in new.builds if b.torch == NEW] == ["2.34", "2.28", "14.0", ""]
    assert len(downloads(server)) == 4


def test_a_second_refresh_of_the_saved_result_downloads_nothing(server, refreshed, tmp_path):
    server.add(torch_wheel("3.1.0", "cu140", cudnn=""), torch_wheel("3.1.0", "cpu", platform=MACOS))
    server.add_torch("rocm11.0", torch_wheel("3.1.0+rocm11.0"))
    first = refreshed()
    write_catalog(first, tmp_path)
    server.requests.clear()
    assert refreshed(read_catalog(tmp_path)) == first
    assert not downloads(server)


def test_only_the_cuda_library_is_downloaded(server, refreshed):
    files = {"torch/lib/libtorch_cpu.so": noise(3_000_000)}
    server.add(torch_wheel("3.1.0", "cu140", files=files))
    assert refreshed().build(NEW, LINUX, "cu140").targets == TARGETS
    assert server.bytes_sent < 300_000


def test_a_new_variant_needs_no_hashes_and_takes_the_date_of_its_release(server, refreshed):
    server.add_torch("cu141", torch_wheel("3.0.0+cu141", code={"sm_120": 5}), hashed=False)
    found = refreshed().build(OLD, LINUX, "cu141")
    assert (found.targets, found.released, found.on_pypi) == (("sm_120",), date(2029, 12, 1), False)


def test_links_may_lead_to_another_host(server, refreshed):
    wheel = torch_wheel("3.0.0+cu141")
    with IndexServer() as storage:
        storage.add_torch("cu141", wheel)
        server.add_torch("cu141", wheel)
        entry = server.pages["/whl/cu141/torch/"][0]
        entry["url"] = storage.url + entry["url"]
        assert refreshed().build(OLD, LINUX, "cu141").targets == TARGETS
    assert not downloads(server)


def test_known_variants_are_read_without_a_front_page(server, refreshed):
    server.intercept = lambda path: 403 if path == "/whl/" else None
    server.add_torch("cu130", torch_wheel("3.1.0+cu130"))
    assert refreshed().build(NEW, LINUX, "cu130").released == refreshed.today


def test_what_is_no_build_of_the_catalog_is_passed_over(server, refreshed):
    server.add(
        torch_wheel("3.1.0rc1", "cu140"),
        torch_wheel("3.1.0.dev20300101", "cu140"),
        torch_wheel("2.9.0", "cu120"),
        torch_wheel("3.0.0", "cu130", abi="cp314t"),
        torch_wheel("3.0.0", "cpu", platform="macosx_10_9_x86_64"),
        torch_wheel("3.0.0", "cpu", platform="musllinux_1_2_aarch64"),
    )
    server.add(torch_wheel("3.2.0", "cu140"), yanked=True)
    server.add_torch(
        "cu130",
        torch_wheel("3.0.0+cu126", abi="cp313"),
        torch_wheel("3.0.0+cu130.with.pypi.cudnn"),
        torch_wheel("3.0.0", "cpu", platform=MACOS),
        torch_wheel("3.0.0", "cpu", platform=LINUX_ARM),
    )
    server.add_torch("cpu-cxx11-abi", torch_wheel("3.0.0+cpu.cxx11.abi"))
    assert refreshed().builds == small_catalog().builds


def test_wheels_without_a_label_count_where_they_are_expected(server, refreshed):
    server.add_torch("cpu", torch_wheel("3.0.0", "cpu", platform=MACOS))
    server.add_torch("xpu", torch_wheel("3.0.0", "xpu"))
    new = refreshed(small_catalog(build("xpu", index_version="3.0.0")))
    assert new.build(OLD, MACOS, "cpu").index_version == "3.0.0"
    assert new.build(OLD, LINUX, "xpu").index_pythons == ("3.12",)


def test_a_guessed_build_is_confirmed_and_measured(server, refreshed):
    guess = build(
        "cu141",
        index_version="3.0.0+cu141",
        index_pythons=("3.11", "3.12"),
        min_os="2.28",
        targets=("sm_75",),
        inferred=("existence", "pythons"),
    )
    server.add_torch("cu141", torch_wheel("3.0.0+cu141"))
    new = refreshed(small_catalog(guess))
    assert new.build(*guess.key).inferred == ()
    assert differences(small_catalog(guess), new) == [
        "~ torch 3.0.0 cu141 linux-x86_64: existence, Pythons confirmed; "
        "Pythons on PyTorch's index 3.12 (was 3.11 3.12); "
        "targets sm_75 sm_80 sm_100 (was sm_75); cuDNN 9.30.0.1"
    ]


def test_a_wrong_guess_at_pypis_variant_is_withdrawn(server, refreshed):
    guess = replace(
        build("cu141", pypi_pythons=("3.12",), inferred=("existence", "variant")),
        platform=LINUX_ARM,
    )
    server.add(torch_wheel("3.0.0", "cu130", platform=LINUX_ARM))
    assert differences(small_catalog(guess), refreshed(small_catalog(guess))) == [
        "+ torch 3.0.0 cu130 linux-aarch64: sm_75 sm_80 sm_100, cuDNN 9.30.0.1",
        "- torch 3.0.0 cu141 linux-aarch64",
    ]


def test_an_inferred_cudnn_is_checked_without_the_library(server, refreshed):
    known = build("cu141", targets=("sm_90",), cudnn="9.1.0.0", inferred=("cudnn",))
    server.add_torch("cu141", torch_wheel("3.0.0+cu141"))
    found = refreshed(small_catalog(known)).build(*known.key)
    assert (found.targets, found.cudnn, found.inferred) == (("sm_90",), "9.30.0.1", ())


def test_what_a_partial_mirror_lacks_is_kept(server, refreshed):
    absent = build("cu126", index_version="3.0.0+cu126", inferred=("existence",))
    partly = build("cpu", index_version="3.0.0+cpu", index_pythons=("3.11", "3.12"))
    server.add_torch("cpu", torch_wheel("3.0.0+cpu"))
    old = small_catalog(absent, partly)
    assert refreshed(old).builds == old.builds


def test_a_yanked_wheel_is_no_longer_offered_from_pypi(server, refreshed):
    server.pages["/simple/torch/"][0]["yanked"] = True
    found = refreshed().build(OLD, LINUX, "cu130")
    assert (found.pypi_pythons, found.index_pythons) == ((), ("3.12",))


def test_pypi_alone_keeps_the_other_builds_and_says_so(server, refreshed):
    old = small_catalog(build("cpu", index_version="3.0.0+cpu"))
    assert refreshed(old, torch_index="pypi") == replace(old, checked=refreshed.today)
    assert not [path for path in server.requests if path.startswith("/whl")]
    assert "Only PyPI was read" in refreshed.notes[0]


def test_a_slow_clock_does_not_age_the_catalog(refreshed):
    ahead = replace(small_catalog(), checked=date(2040, 1, 1))
    assert refreshed(ahead).checked == ahead.checked


@pytest.mark.parametrize(
    ("content", "cudnn", "inferred"),
    [
        (version_resource(9, 12, 1, 46), "9.12.1.46", ()),
        (version_resource(6, 14, 11, 1), "9.30.0.1", ("cudnn",)),
        (b"MZ", "9.30.0.1", ("cudnn",)),
    ],
)
def test_a_windows_build_is_read_from_its_dlls(server, refreshed, content, cudnn, inferred):
    files = {"torch/lib/cudnn64_9.dll": content}
    server.add_torch("cu130", torch_wheel("3.0.0+cu130", platform=WINDOWS, files=files))
    found = refreshed().build(OLD, WINDOWS, "cu130")
    assert (found.targets, found.cudnn, found.inferred) == (TARGETS, cudnn, inferred)


@pytest.mark.parametrize(
    ("strings", "targets"),
    [
        (b"\0gfx942\0gfx1100 gfx90a gfx942\0gfx90a gfx942\0", ("gfx90a", "gfx942", "gfx1100")),
        (b"\0gfx942\0only on gfx90a gfx942\0", ()),
    ],
)
def test_rocm_targets_are_torchs_own_list_or_unknown(server, refreshed, strings, targets):
    files = {"torch/lib/libtorch_python.so": elf(sections={".rodata": strings})}
    server.add_torch("rocm11.0", torch_wheel("3.0.0+rocm11.0", files=files))
    assert refreshed().build(OLD, LINUX, "rocm11.0").targets == targets
    assert bool(refreshed.notes) == (not targets)


@pytest.mark.parametrize(
    ("text", "variant"),
    [
        ("__version__ = '3.1.0'\ncuda: Optional[str] = '13.2'\nhip = None\n", "cu132"),
        ('__version__ = "3.1.0"\r\ncuda = None\r\n', "cpu"),
    ],
)
def test_the_variant_is_read_from_a_version_without_a_label(server, refreshed, text, variant):
    server.add(torch_wheel("3.1.0", variant, files={"torch/version.py": text}))
    assert refreshed().build(NEW, LINUX, variant).on_pypi


def test_a_mirror_leaves_no_trace_and_every_source_is_cited(server, refreshed, tmp_path, cited):
    server.add(torch_wheel("3.1.0", "cpu"))
    server.add_torch("cu140", torch_wheel("3.1.0+cu140"))
    mirror = server.url.replace("//", "//me:secret@")
    new = refreshed(torch_index=mirror, index_url=f"{mirror}/simple")
    write_catalog(new, tmp_path)
    saved = "".join(path.read_text() for path in tmp_path.iterdir())
    assert "secret" not in saved
    assert "127.0.0.1" not in saved
    assert all(row.sources and set(row.sources) <= cited for row in (*new.builds, *new.pairs))


@pytest.mark.e2e
def test_the_newest_release_comes_back_from_pypi(catalog, tmp_path):
    newest = max(b.torch for b in catalog.builds)
    without = replace(
        catalog,
        builds=tuple(b for b in catalog.builds if b.torch != newest),
        pairs=tuple(p for p in catalog.pairs if p.torch != newest),
    )
    settings = load_settings({"cache-dir": tmp_path})
    back = refresh(without, settings, Progress(), catalog.checked)

    def facts(source):
        builds = (b for b in source.builds if b.torch == newest and b.on_pypi)
        return (
            [(b.key, b.released, b.pypi_pythons, b.min_os, b.targets, b.cudnn) for b in builds],
            [(p.package, p.specifier, p.pythons) for p in source.pairs_of(newest)],
        )

    assert facts(back) == facts(catalog)
    assert len(facts(back)[0]) == 4
