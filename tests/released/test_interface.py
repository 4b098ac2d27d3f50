"""The commands, flags, exit codes, JSON keys and API of each release are all still there."""

import functools
import re

import pytest

from envbuilder import api
from tests.released.comparison import json_losses, losses
from tests.released.interface import describe_commands
from tests.released.sandbox import each_entry, read_json
from tests.released.scenarios import SCENARIOS, json_types, outcome
from tests.released.signatures import describe_api
from tests.support.torch import envbuild


@functools.cache
def todays_commands():
    return describe_commands()


def test_every_command_and_flag_remains(samples):
    recorded, today = read_json(samples / "commands.json"), todays_commands()
    lost = []
    for name, command in recorded.items():
        assert name in today
        for facts in command["flags"].values():
            if not facts["repeats"]:
                del facts["repeats"]  # It may learn to.
        lost += losses(command["flags"], today[name]["flags"], name)

    assert lost == []


def test_every_command_takes_the_arguments_that_it_took(samples):
    for name, command in read_json(samples / "commands.json").items():
        old, new = command["arguments"], todays_commands()[name]["arguments"]

        assert len(new) >= len(old), name
        assert all(argument.startswith("[") for argument in new[len(old) :]), name
        for before, after in zip(old, new, strict=False):
            assert after.startswith("[") or not before.startswith("["), name
            if before.startswith("{"):
                assert set(re.findall(r"\w+", before)) <= set(re.findall(r"\w+", after)), name


def test_the_version_and_the_completion_script_are_printed():
    assert re.fullmatch(r"envbuild, version \d\S+\n", envbuild("--version").stdout)
    # Users have saved this script, which asks through that variable.
    assert "_ENVBUILD_COMPLETE" in envbuild("completion", "fish").stdout


@each_entry("outcomes.json", quick=("queries", "errors"))
def test_exit_codes_and_json_keys_remain(sandbox, name, recorded):
    today = {title: outcome(run) for title, run in SCENARIOS[name](sandbox)}

    lost = []
    for title, before in recorded.items():
        after = today[title]
        lost += (f"{title}: {loss}" for loss in json_losses(before["json"], after["json"]))
        for key in ("exit_code", "error_kind"):
            lost += losses(before[key], after[key], f"{title}: {key}")
    assert lost == []


def test_the_api_has_its_names_and_signatures(samples):
    recorded, today = read_json(samples / "api.json"), describe_api()

    assert list(losses(recorded, today)) == []
    for name, before in recorded.items():
        after = today[name]
        assert after.get("required") == before.get("required"), name
        pairs = [(before["function"], after["function"])] if "function" in before else []
        pairs += [(old, after["methods"][key]) for key, old in before.get("methods", {}).items()]
        for old, new in pairs:
            assert new["returns"] == old["returns"], name
            for key in new["parameters"].keys() - old["parameters"].keys():
                added = new["parameters"][key]
                assert "default" in added or added["kind"].startswith("variadic"), (name, key)


def test_the_api_returns_the_released_documents(samples, sandbox, monkeypatch):
    recorded = read_json(samples / "outcomes.json")["queries"]["plan --explain"]["json"]
    monkeypatch.setenv("ENVBUILD_DATA_DIR", sandbox.variables["ENVBUILD_DATA_DIR"])
    monkeypatch.delenv("ENVBUILD_TORCH_INDEX")

    plan = api.plan(sandbox.copy("projects/requirements"), locked=False, explain=True, gpu="v100")

    assert list(json_losses(recorded, json_types(plan))) == []
    with pytest.raises(api.EnvbuildError) as raised:
        api.plan(sandbox.folder / "missing")
    error = raised.value
    assert (error.kind, error.exit_code) == ("input", 2)
    assert (type(error.message), type(error.hint)) == (str, str)
