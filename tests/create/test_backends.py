"""What every back end and installer must do alike. The conda ones use the real conda-forge."""

import json
import os
import shutil
import subprocess
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from uv import find_uv_bin

from tests.support.torch import (
    BROKEN,
    installed,
    installed_wheel,
    snapshot,
    torch_wheel,
    vision_wheel,
)
from tests.support.wheels import wheel

pytestmark = pytest.mark.slow

V100 = ("--gpu", "v100")


def with_dependencies(name):
    yield name
    for requirement in map(Requirement, metadata.requires(name) or ()):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            yield from with_dependencies(requirement.name)


@pytest.fixture(scope="session")
def pip_tools(tmp_path_factory):
    """The real wheels, and a cache in which they are set up only once."""
    wheels = [installed_wheel(name) for name in set(with_dependencies("pip-tools"))]
    return wheels, tmp_path_factory.mktemp("pip-tools")


@pytest.fixture(
    params=[
        "venv uv",
        "venv pip",
        pytest.param("conda uv", marks=pytest.mark.e2e),
    ]
)
def shop(shop, request, pip_tools):
    backend, installer = request.param.split()
    wheels, cache = pip_tools
    shop.server.add(*wheels)
    shop.env |= {"ENVBUILD_BACKEND": backend, "ENVBUILD_INSTALLER": installer}
    if request.param == "venv pip":
        shop.env["ENVBUILD_CACHE_DIR"] = str(cache)
    yield shop
    shutil.rmtree(shop.prefix, ignore_errors=True)


def activated(shop, activation, command):
    index = {"PIP_INDEX_URL": shop.server.simple, "UV_DEFAULT_INDEX": shop.server.simple}
    hook = ""
    if program := {"conda": "shell.bash hook", "micromamba": "shell hook -s bash"}.get(
        activation.split()[0]
    ):
        hook = f'eval "$({activation.split()[0]} {program})"; '
    clean = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    script = f"{hook}{activation} && {command}"
    return subprocess.run(["bash", "-c", script], env={**clean, **index}, capture_output=True)


def test_routing_order_and_record(shop):
    shop.server.add(wheel("detector", "1.0", requires=["torchvision"], tag="py3-none-win_amd64"))
    shop.server.add(detector := wheel("detector", "1.0", requires=["torchvision"]))
    shop.require("detector")

    run = shop.create(*V100, "--json")

    assert (run.code, run.json["verdict"]) == (0, "inspected"), run.said
    assert run.stderr.index("Installing torch") < run.stderr.index("Installing the project")
    expected = {"torch": "2.14.1+cu126", "torchvision": "0.29.1+cu126", "pillow": "11.0"}
    assert installed(shop.prefix).items() >= expected.items()
    record = json.loads((shop.prefix / ".envbuild/record.json").read_text())
    assert (record["schema"], record["report"]["verdict"]) == (1, "inspected")
    assert "Its sm_70 code runs on Tesla V100 (sm_70)" in " ".join(record["plan"]["reasons"])
    first, then = (
        {p["name"]: p["sha256"] for p in record["lock"][k]} for k in ("torch", "project")
    )
    assert list(first) == ["pillow", "runtime-part", "torch", "torchvision"]
    assert first["torchvision"] == [vision_wheel("2.14.1", "+cu126").sha256]
    assert then["detector"] == [detector.sha256]
    torch_phase = (shop.prefix / ".envbuild/lock/torch.txt").read_text()
    pillow = wheel("pillow", "11.0").sha256
    assert f"pillow==11.0 \\\n    --hash=sha256:{pillow}\n    # via torchvision\n" in torch_phase
    assert "127.0.0.1" not in torch_phase


def test_a_package_that_pins_torch_steers_the_choice(shop):
    shop.server.add(wheel("server", "0.1", requires=["torch"]))
    shop.server.add(wheel("server", "2.0", requires=["torch==2.13.0"]))
    shop.require("server")

    run = shop.create(*V100)

    assert "The project's packages need torch 2.13.0" in run.said
    assert installed(shop.prefix).items() >= {"server": "2.0", "torch": "2.13.0+cu126"}.items()


def test_a_conflict_is_exit_3_and_installs_nothing(shop):
    shop.server.add(wheel("app", "1.0", requires=["pillow<11"]))
    shop.require("app", "pillow==11.0")

    run = shop.create("--json")

    assert (run.code, run.json["error"]["kind"]) == (3, "no-fit"), run.said
    assert "pillow" in run.json["error"]["message"]
    assert not shop.prefix.exists()


def test_a_replacement_that_fails_verification_gives_way_to_the_old_one(shop):
    shop.create()
    before = snapshot(shop.prefix)
    shop.server.add_torch("cpu", torch_wheel("2.13.0", "cpu", files=BROKEN))
    shop.require("torch")

    run = shop.create("--torch", "2.13.0", "--json")

    assert (run.code, run.json["restored"]) == (5, True)
    assert snapshot(shop.prefix) == before


def test_torch_cannot_be_replaced_until_the_guard_is_lifted(shop):
    shop.server.add(wheel("harmless", "1.0", requires=["torch"]))
    shop.server.add(wheel("pushy", "1.0", requires=["torch==2.10.0"]))
    activation = shop.create(*V100, "--json").json["activate"]
    uv = f"{find_uv_bin()} pip"

    for installer in ("pip", uv):
        assert activated(shop, activation, f"{installer} install pushy").returncode != 0
        assert activated(shop, activation, f"{installer} install harmless").returncode == 0
    assert installed(shop.prefix)["torch"] == "2.14.1+cu126"

    (shop.prefix / ".envbuild/constraints.txt").write_text("")

    assert activated(shop, activation, f"{uv} install pushy").returncode == 0
    assert installed(shop.prefix)["torch"] == "2.10.0"


@pytest.mark.parametrize(
    ("flag", "version", "refusal"),
    [("--override=av>=12", "12.0", "cannot override"), ("--without=av", None, "cannot leave out")],
)
def test_only_uv_changes_what_a_package_requires(shop, flag, version, refusal):
    shop.server.add(wheel("av", "10.0"), wheel("av", "12.0"))
    shop.server.add(wheel("player", "1.0", requires=["av==10.0"]))
    shop.require("av==10.0")
    assert shop.create(flag).code == 0
    assert installed(shop.prefix).get("av") == version

    run = shop.create(flag, "--with=player")

    if shop.env["ENVBUILD_INSTALLER"] == "pip":
        assert (run.code, refusal in run.said, "--installer uv" in run.said) == (2, True, True)
    else:
        assert run.code == 0, run.said
    assert installed(shop.prefix).get("av") == version


def test_a_wheel_of_the_same_name_on_the_main_index_is_not_taken_for_the_variants(shop):
    shop.server.add(wheel("xformers", "0.0.35"))
    shop.server.add_torch("cu126", wheel("xformers", "0.0.35", files={"xformers/cu126": ""}))
    shop.require("xformers")

    run = shop.create("--gpu=v100")

    assert run.code == 0, run.said
    assert list(shop.prefix.glob("lib/*/site-packages/xformers/cu126"))
