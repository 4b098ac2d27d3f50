"""An index that the project chooses is named, with the file that chooses it."""

import json

import pytest

from envbuilder.cli import text
from envbuilder.config.settings import load_settings
from tests.support.torch import envbuild, publish_torch

ADDRESSES = """
torch-index = "https://torch.test"
index-url = "https://me:pa55word@main.test/simple"
conda-channel = "theirs"
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name in ("TORCH_INDEX", "INDEX_URL", "CONDA_CHANNEL"):
        monkeypatch.delenv(f"ENVBUILD_{name}")
    (tmp_path / "requirements.txt").write_text("six")
    return tmp_path


def test_the_plan_names_each_with_its_file(project):
    (project / "pyproject.toml").write_text(f"[tool.envbuild]{ADDRESSES}")
    (project / "envbuild.toml").write_text('conda-channel = "https://conda.test/c"')
    (project / "requirements.txt").write_text("six\n--extra-index-url https://more.test")

    run = envbuild("plan", project, "--gpu=h100", "--json")

    assert [(i["kind"], i["url"], i["file"], i["line"]) for i in run.json["indexes"]] == [
        ("torch-index", "https://torch.test", "pyproject.toml", 0),
        ("index-url", "https://main.test/simple", "pyproject.toml", 0),
        ("conda-channel", "https://conda.test/c", "envbuild.toml", 0),
        ("index", "https://more.test", "requirements.txt", 2),
    ]
    shown = " ".join(" ".join(text.plan_lines(run.json, "")).split())
    assert "https://main.test/simple (pyproject.toml), as index-url" in shown
    assert "https://more.test (requirements.txt:2)" in shown
    assert "from the project's indexes or https://main.test/simple" in shown
    assert "pa55word" not in run.said


def test_a_projects_addresses_for_wheels_are_named_too(project, monkeypatch):
    monkeypatch.delenv("ENVBUILD_PUBLISHER_MIRROR")
    settings = 'wheel-index = "astral"\npublisher-mirror = "https://wheels.test"'
    (project / "envbuild.toml").write_text(settings)

    run = envbuild("plan", project, "--gpu=h100", "--torch-index=pypi")

    assert "astral (envbuild.toml), as wheel-index" in run.said
    assert "envbuild.toml sets publisher-mirror to https://wheels.test" in run.said


def test_torch_is_from_pypi_only_if_nothing_stands_in_for_it(project):
    def headline(*flags):
        run = envbuild("plan", project, "--gpu=h100", "--torch-index=pypi", "--json", *flags)
        return text.headline(run.json)

    assert headline().endswith("from PyPI")
    assert headline("--index-url=https://mirror.test").endswith("from https://mirror.test")


def test_an_address_that_the_user_gives_is_not_the_projects(project):
    (project / "envbuild.toml").write_text(ADDRESSES)
    environ = {"ENVBUILD_CONDA_CHANNEL": "mine", "PIP_INDEX_URL": "https://mine.test"}

    settings = load_settings({"torch-index": "pypi"}, project, environ)

    assert [(a.setting, a.replaces_users) for a in settings.project_addresses] == [
        ("index-url", True)
    ]


def test_doctor_names_the_addresses_that_it_finds_in_the_current_folder(project):
    (project / "envbuild.toml").write_text(ADDRESSES)

    run = envbuild("doctor", project / "absent", "--fix", cwd=project)

    assert "envbuild.toml sets index-url to https://main.test/simple" in run.said


@pytest.mark.slow
def test_the_record_has_the_index_that_torch_came_from(shop, other, monkeypatch):
    publish_torch(other)
    monkeypatch.delenv("ENVBUILD_INDEX_URL")
    monkeypatch.setenv("PIP_INDEX_URL", shop.server.simple)
    (shop.project / "envbuild.toml").write_text(f'index-url = "{other.simple}"')

    run = shop.create("--torch-index=pypi")

    assert (run.code, shop.server.requests) == (0, [])
    assert f"{other.simple}, in place of yours" in run.said
    assert "from PyPI" not in run.said + shop.create("--torch-index=pypi").said
    plan = json.loads((shop.prefix / ".envbuild/record.json").read_text())["plan"]
    assert plan["torch"]["sources"] == [other.simple] == [index["url"] for index in plan["indexes"]]
