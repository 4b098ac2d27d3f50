"""What the resolvers are told, against the ways in which they read it."""

from dataclasses import replace

import pytest

from envbuilder.config.settings import load_settings
from envbuilder.lockfile.model import WheelPlatform
from envbuilder.machine.host import this_platform
from envbuilder.project.model import Link, Origin
from envbuilder.tools.pip import PipToolsResolver, pip_variables
from envbuilder.tools.protocols import Spec
from envbuilder.tools.pythons import Pythons
from envbuilder.tools.uv import run_uv
from envbuilder.util.progress import Progress
from tests.support.wheels import wheel


@pytest.mark.parametrize(
    ("url", "trusted"),
    [("http://me:pw@mirror.test:8080/simple", "mirror.test:8080"), ("https://mirror.test", None)],
)
def test_pip_trusts_the_users_index_only_if_it_has_no_tls(url, trusted):
    variables = pip_variables(replace(load_settings(), index_url=url))
    assert variables.get("PIP_TRUSTED_HOST") == trusted


def test_a_comma_does_not_split_an_address_for_uv(tmp_path):
    made, folder = wheel("plots", "1.0"), tmp_path / "a,b"
    folder.mkdir()
    (folder / made.filename).write_bytes(made.data)
    (tmp_path / "requirements.in").write_text("plots")
    link = Link("find-links", folder.as_uri().replace("%2C", ","), Origin("--with"))

    arguments = ["pip", "compile", "--no-index", "requirements.in"]
    result = run_uv(arguments, load_settings(), links=[link], cwd=tmp_path)

    assert "plots==1.0" in result.stdout


@pytest.mark.e2e
@pytest.mark.skipif(this_platform() != "linux-x86_64", reason="needs conda-forge's Python 3.7")
def test_the_last_pip_tools_for_the_oldest_python_keeps_to_constraints():
    settings = load_settings()
    spec = Spec(WheelPlatform("linux-x86_64", "3.7", "2.17"), ("python-dateutil",), ("six<1.16",))

    pins = PipToolsResolver(settings, Pythons(settings, Progress())).resolve(spec)

    assert {pin.name: (pin.version, pin.via) for pin in pins}["six"] == (
        "1.15.0",
        ("python-dateutil",),
    )
