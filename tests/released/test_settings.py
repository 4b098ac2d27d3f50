"""Each released setting is still read from each place that could give it."""

import json

import pytest

from tests.released.sandbox import read_json, succeeded

FILES = {
    "envbuild.toml": ("project", "app/envbuild.toml", ""),
    "pyproject.toml": ("project", "app/pyproject.toml", "[tool.envbuild]\n"),
    "the user's file": ("user", "home/config/envbuild/envbuild.toml", ""),
    "ENVBUILD_CONFIG": ("user", "named.toml", ""),
}
PLACES = [
    *("variables", "envbuild.toml", "pyproject.toml"),
    *(
        pytest.param(name, marks=pytest.mark.slow)
        for name in ("the user's file", "ENVBUILD_CONFIG")
    ),
]


def values(sandbox):
    return {
        "torch-index": "http://mirror.invalid",
        "index-url": "http://index.invalid/simple",
        "conda-channel": "http://channel.invalid/forge",
        "torch": "2.14.1",
        "variant": "cu126",
        "python": "3.13",
        "backend": "conda",
        "installer": "pip",
        "as-of": "2026-12-01",
        "cache-dir": str(sandbox.folder / "other cache"),
        "data-dir": str(sandbox.folder / "other data"),
        "offline": True,
    }


def configure(sandbox, place, settings):
    """Give those of the settings that the release read from the place, and return their keys."""
    recorded = read_json(sandbox.samples / "settings.json")
    (sandbox.folder / "app").mkdir(exist_ok=True)
    (sandbox.folder / "app/requirements.txt").write_text("torch\n")
    if place == "variables":
        sandbox.variables |= {name: str(settings[k]) for k, name in recorded[place].items()}
        return list(recorded[place])

    owner, name, header = FILES[place]
    sandbox.variables |= {recorded["variables"][key]: "" for key in recorded[owner]}
    lines = [f"{key} = {json.dumps(settings[key])}\n" for key in recorded[owner]]
    path = sandbox.folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join([header, *lines]))
    if place == "ENVBUILD_CONFIG":
        sandbox.variables[place] = str(path)
    return recorded[owner]


@pytest.mark.parametrize("place", PLACES)
def test_the_settings_take_effect(sandbox, place):
    given = values(sandbox)
    keys = configure(sandbox, place, given)
    if "data-dir" in keys:
        (sandbox.folder / "data").rename(given["data-dir"])

    plan = succeeded(sandbox.run("plan", "app", "--file=app/requirements.txt"))

    assert plan["torch"]["index"] == "http://mirror.invalid/whl/cu126"
    assert (plan["python"], plan["backend"], plan["as_of"]) == ("3.13", "conda", "2026-12-01")
    if "cache-dir" in keys:
        assert succeeded(sandbox.run("cache", "show"))["folder"] == given["cache-dir"]
        assert "2.13.9" in succeeded(sandbox.run("catalog", "show"))["releases"]


@pytest.mark.slow
@pytest.mark.parametrize("key", ["index-url", "conda-channel", "torch", "installer", "offline"])
def test_the_variables_that_a_plan_does_not_show_are_read(sandbox, key):
    """A file with an unknown key is refused, but an unknown variable would pass unseen."""
    given = values(sandbox)
    configure(sandbox, "variables", {**given, key: "no such value"})

    run = sandbox.run("plan", "app")

    assert run.code == 2
    assert "no such value" in run.json["error"]["message"]
