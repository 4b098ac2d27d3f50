"""torchcodec, xformers and torchao, which are compiled once for each variant."""

import pytest

from tests.support.torch import envbuild, installed
from tests.support.wheels import wheel

CU126 = "--gpu=v100"


def built_for(variant, name, version):
    return wheel(name, version, files={f"{name}/variant": variant})


@pytest.fixture
def shop(shop):
    shop.server.add(*(built_for("pypi", "torchcodec", v) for v in ("0.13.0", "0.16.0", "0.17.0")))
    shop.server.add(*(built_for("pypi", "torchao", v) for v in ("0.16.0", "0.18.0")))
    shop.server.add(built_for("pypi", "xformers", "0.0.35"))
    shop.require("torchcodec")
    return shop


def on_page(shop, name, *versions, **options):
    shop.server.add_torch("cu126", *(built_for("cu126", name, v) for v in versions), **options)


def lock_text(shop, *flags):
    run = shop.run("lock", *flags)
    assert run.code == 0, run.said
    return "".join(file.read_text() for file in shop.project.glob("lockfiles/*/*.txt")), run.said


@pytest.mark.slow
def test_they_are_installed_from_the_variants_page_whoever_requires_them(shop):
    on_page(shop, "torchcodec", "0.17.0+cu126", "0.17.0+cu130")
    on_page(shop, "torchao", "0.18.0+cu126", hashed=False)
    on_page(shop, "xformers", "0.0.35")  # The same file name as on PyPI.
    shop.server.add(wheel("model", "1.0", requires=["torchao", "xformers"]))
    shop.require("torchcodec", "model")
    assert shop.run("lock", CU126).code == 0

    run = shop.create(CU126, "--locked")

    assert run.code == 0, run.said
    marks = {f.parent.name: f.read_text() for f in shop.prefix.glob("lib/*/*/*/variant")}
    assert marks == dict.fromkeys(("torchcodec", "torchao", "xformers"), "cu126")
    assert "torchcodec===0.17.0+cu126" in (shop.prefix / ".envbuild/constraints.txt").read_text()
    assert shop.create(CU126, "--no-lock", "--rebuild", "--offline").code == 0
    assert installed(shop.prefix)["torchcodec"] == "0.17.0+cu126"


@pytest.mark.parametrize(
    ("line", "listed", "locked"),
    [
        ("torchcodec==0.16.0", ["0.16.0+cu126", "0.17.0+cu126"], "0.16.0+cu126"),
        ("torchcodec", ["0.16.0+cu126"], "0.16.0+cu126"),
        ("torchcodec==0.13.0", ["0.12.0+cu126"], "0.13.0"),
        ("torchcodec", ["0.10.0+cu126"], "0.13.0"),  # That one is for torch 2.10.
        ("torchcodec", [], "0.13.0"),
    ],
)
def test_the_release_suits_the_project_and_torch(shop, line, listed, locked):
    on_page(shop, "torchcodec", *listed)
    shop.require(line)

    text, said = lock_text(shop, CU126)

    assert f"torchcodec=={locked} " in text
    assert "cannot be imported" not in said


def test_a_lock_keeps_its_release_until_it_is_upgraded(shop):
    on_page(shop, "torchcodec", "0.16.0+cu126")
    lock_text(shop, CU126)
    on_page(shop, "torchcodec", "0.17.0+cu126")
    shop.require("torchcodec", "pillow")

    assert "torchcodec==0.16.0+cu126" in lock_text(shop, CU126)[0]
    assert "torchcodec==0.17.0+cu126" in lock_text(shop, CU126, "--upgrade")[0]


@pytest.mark.parametrize(
    ("line", "flags", "warning"),
    [
        ("torchcodec>=0.16", [CU126], "0.17.0 needs CUDA 13, and torch is 2.14.1 cu126. It cannot"),
        ("xformers", ["--gpu=h100", "--torch-index=pypi"], "Its kernels will not load"),
        ("torchao", ["--variant=cpu"], "Its kernels will not load"),
    ],
)
def test_what_will_not_load_is_said(shop, line, flags, warning):
    shop.require(line)

    assert warning in lock_text(shop, *flags)[1]


def test_no_other_package_goes_back_for_it(shop):
    shop.server.add(wheel("model", "2.0", requires=["torchcodec>=0.16"]), wheel("model", "1.0"))
    shop.require("model")

    text, said = lock_text(shop, CU126)

    assert "model==2.0" in text
    assert "It cannot be imported" in said


def test_pypis_wheel_stays_beside_pypis_torch_of_the_same_cuda(shop):
    text, said = lock_text(shop, "--gpu=h100", "--torch-index=pypi")

    assert "torchcodec==0.17.0 " in text
    assert "needs CUDA" not in said


def test_torchao_is_the_release_for_that_torch(shop):
    shop.require("torch==2.10.0", "torchao")

    run = envbuild("lock", shop.project, "--gpu=h100")

    assert "torchao==0.16.0" in next(shop.project.glob("lockfiles/*/project.txt")).read_text()
    assert "needs CUDA" not in run.said


@pytest.mark.slow
def test_doctor_repairs_one_from_the_same_page(shop):
    on_page(shop, "torchcodec", "0.17.0+cu126")
    assert shop.create(CU126).code == 0
    (module,) = shop.prefix.glob("lib/*/site-packages/torchcodec/__init__.py")
    module.unlink()

    run = envbuild("doctor", shop.prefix, "--fix", "--yes", env=shop.env)

    assert module.exists(), run.said
    assert installed(shop.prefix)["torchcodec"] == "0.17.0+cu126"
