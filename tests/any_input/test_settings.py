"""envbuild's settings and flags, and the configuration of pip, uv and conda."""

import sys
from dataclasses import replace

import pytest

from envbuilder.commands import overrides as overrides
from envbuilder.config.settings import load_settings
from envbuilder.config.tool_config import borrowed_settings
from envbuilder.plan.document import plan_to_json
from envbuilder.plan.planner import make_plan
from envbuilder.tools.conda import conda_variables
from envbuilder.tools.pip import pip_variables
from envbuilder.util import process
from tests.support.mutation import Json, Text, Toml, survives

MIRROR = "https://user:secret@mirror.test:8443/simple"
PROXY = "http://proxy.test:3128"
SETTINGS = {
    "torch-index": "https://mirror.test/whl/cu126",
    "index-url": MIRROR,
    "conda-channel": "conda-forge",
    "python": "3.11",
    "backend": "conda",
    "installer": "pip",
    "targets": {"a": {"gpu": "t4"}},
}
PERSONAL = {"cache-dir": "~/cache", "data-dir": "data", "offline": True}
PIP = f"[global]\nindex-url = {MIRROR}\ncert = ~/ca.pem\n[install]\nproxy = {PROXY}\n"
UV = {"index-url": MIRROR, "pip": {"index-url": MIRROR}, "index": [{"url": MIRROR, "default": 1}]}
CONDA = {
    "channel_alias": MIRROR,
    "custom_channels": {"conda-forge": MIRROR},
    "ssl_verify": "~",
    "proxy_servers": {"https": PROXY},
}


@pytest.fixture
def apply(tmp_path, programs):
    """Load the settings, and hand them to a program as the installers do."""
    programs(lambda _: "")

    def applied(**variables):
        settings = load_settings({}, tmp_path, {"HOME": str(tmp_path), **variables})
        process.run([sys.executable], env={**conda_variables(settings), **pip_variables(settings)})

    return applied


@pytest.mark.parametrize(
    ("name", "variable", "source"),
    [
        ("user.toml", "ENVBUILD_CONFIG", Toml(SETTINGS | PERSONAL)),
        ("pyproject.toml", "UNUSED", Toml({"tool": {"envbuild": SETTINGS}})),
        ("pip.conf", "PIP_CONFIG_FILE", Text(PIP)),
        ("uv.toml", "UV_CONFIG_FILE", Toml(UV)),
        ("condarc", "CONDARC", Json(CONDA)),
        ("condarc", "CONDARC", Text("a: &x [!!int 1, 2020-01-01]\nb: *x\nssl_verify: !!bool no")),
    ],
    ids=["user", "project", "pip", "uv", "conda", "YAML"],
)
def test_files(apply, write, tmp_path, name, variable, source):
    def use(text):
        variables = {variable: str(write(name, text))}
        try:
            borrowed_settings(variables, tmp_path)
        except Exception as error:
            raise AssertionError("another tool's file is passed over") from error
        apply(**variables)

    survives(use, source)


@pytest.mark.parametrize(
    ("name", "sample"),
    [
        ("ENVBUILD_TORCH_INDEX", MIRROR),
        ("ENVBUILD_CACHE_DIR", "~/cache"),
        ("ENVBUILD_OFFLINE", "yes"),
        ("UV_DEFAULT_INDEX", f"corp={MIRROR}"),
        ("CONDA_CHANNEL_ALIAS", MIRROR),
        ("CONDARC", "~/condarc"),
        ("PIP_CERT", "~/ca.pem"),
    ],
)
def test_variables(apply, name, sample):
    survives(lambda text: apply(**{name: text}), Text(sample, without="\0"), rounds=30)


@pytest.mark.parametrize(
    ("flag", "sample"),
    [
        ("torch", "torch==2.14.1+cu126"),
        ("torch", ">=2.6,<2.15"),
        ("torch", "2.14"),
        ("variant", "cuda12.6"),
        ("python", "python3.11.2"),
        ("as_of", "2026-10-10"),
    ],
)
def test_overrides(inputs, flag, sample):
    parse = {
        "torch": lambda text: overrides.parse_torch(text)[0],
        "variant": lambda text: overrides.parse_variant(text, inputs.catalog),
        "python": overrides.python_minor,
        "as_of": lambda text: overrides.parse_as_of(text, None),
    }[flag]

    def use(text):
        overrides = replace(inputs.overrides, **{flag: parse(text)})
        plan_to_json(make_plan(replace(inputs, overrides=overrides)))

    survives(use, Text(sample), rounds=50)
