"""The planner against a second statement of the rules, which reads the catalog's files itself."""

import csv
import random

import pytest
from packaging.specifiers import SpecifierSet

from envbuilder.catalog.catalog import DATA
from envbuilder.catalog.model import PLATFORMS
from envbuilder.machine.model import Gpu, Machine
from envbuilder.plan.model import Overrides, PlanInputs, RefusedError
from envbuilder.plan.planner import make_plan
from envbuilder.plan.ranking import rank
from envbuilder.project.model import Project
from envbuilder.util.files import read_toml

SEED = 20261225


def table(name):
    with (DATA / f"{name}.csv").open(encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def parts(text):
    return tuple(map(int, text.split("."))) if text else ()


BUILDS = table("builds")
ARCHITECTURES = {row["capability"]: row for row in table("architectures")}
TOOLKITS = {parts(row["cuda"]): row for row in table("toolkits")}
OVERRIDES = {row["gfx"]: row for row in table("gfx_overrides")}
BRANCHES = [int(row["branch"]) for row in table("drivers")]
FAULTS = read_toml(DATA / "faults.toml")["fault"]


def severities(row, target, glibc=None):
    """Of the faults on this GPU, and of those that break the build everywhere."""
    return {
        fault["severity"]
        for fault in FAULTS
        if row["platform"] in fault.get("platforms", PLATFORMS)
        and row["variant"] in fault.get("variants", [row["variant"]])
        and target in fault.get("gpus", [target] if fault["severity"] == "broken" else [])
        and parts(fault.get("glibc-from")) <= parts(glibc)
        and row["torch"] in SpecifierSet(fault["torch"])
    }


def cuda_of(row):
    return int(row["variant"][2:-1]), int(row["variant"][-1])


def runs_on_nvidia(row, target, driver):
    if not row["variant"].startswith("cu"):
        return False
    gpu, cuda, architecture = parts(target), cuda_of(row), ARCHITECTURES[target]
    if (
        not int(architecture["first_branch"] or 0)
        <= driver[0]
        <= int(architecture["last_branch"] or 999)
    ):
        return False
    if driver < parts(TOOLKITS[cuda][f"{row['platform'].split('-')[0]}_driver"]):
        return False
    cudnn = parts(row["cudnn"])
    if gpu < ((7, 5) if cudnn >= (9, 11) else (5, 0) if cudnn >= (8, 8) else (3, 0)):
        return False
    built = [(int(t[3:-1]), int(t[-1])) for t in row["targets"].split() if t[-1].isdigit()]
    if target in ("5.3", "6.2", "7.2", "11.0") or (target == "8.7" and cuda < (13, 2)):
        return gpu in built
    return any(major == gpu[0] and minor <= gpu[1] for major, minor in built)


def runs_on_amd(row, gfx):
    targets, override = row["targets"].split(), OVERRIDES.get(gfx)
    if not row["variant"].startswith("rocm") or gfx in targets or not override:
        return gfx in targets
    return override["runs_as"] in targets and parts(row["variant"][4:])[:2] <= parts(
        override["last_rocm"] or "99.0"
    )


def works(row, target, machine, overrides):
    pythons = (row["pypi_pythons"] or row["index_pythons"]).split()
    on_index = row["index_version"] and "existence" not in row["inferred"]
    return bool(
        row["platform"] == machine.platform
        and (row["pypi_pythons"] or (on_index and overrides.torch_index != "pypi"))
        and (overrides.python in pythons if overrides.python else set(pythons) - {"3.6"})
        and (overrides.torch is None or row["torch"] in overrides.torch)
        and parts(row["min_os"]) <= parts(machine.glibc or machine.macos or "")
        and (
            runs_on_amd(row, target)
            if target.startswith("gfx")
            else runs_on_nvidia(row, target, parts(machine.driver))
        )
        and "broken" not in severities(row, target, machine.glibc)
    )


def check(inputs, target, candidates):
    machine, overrides = inputs.machines[0], inputs.overrides
    rows = [row for row in BUILDS if works(row, target, machine, overrides)]
    context = f"{machine} {overrides}"
    assert {str(c.build) for c in candidates} == {f"{r['torch']} {r['variant']}" for r in rows}, (
        context
    )
    if rows:
        best = [row for row in rows if not severities(row, target)] or rows
        assert candidates[0].build.torch.release == max(parts(r["torch"]) for r in best), context


def inputs_for(catalog, model, platform, driver, glibc="2.28", **overrides):
    machine = Machine(
        platform,
        glibc=glibc if platform.startswith("linux") else None,
        macos="14.0" if platform.startswith("macos") else None,
        driver=driver,
        gpus=(Gpu.of_model(model),),
        sources={"driver": "described"},
    )
    return PlanInputs(Project("any"), (machine,), Overrides(**overrides), catalog)


@pytest.mark.parametrize("platform", PLATFORMS)
def test_every_gpu_on_every_driver_branch(catalog, platform):
    """The rules see a GPU's target and not its name, so one model stands for each target."""
    chance = random.Random(SEED)
    models = {model.target: model for model in (*catalog.nvidia_devices.values(), *catalog.gpus)}
    fitting = 0
    for target, model in models.items():
        for branch in BRANCHES if model.vendor == "nvidia" else [None]:
            driver = branch and f"{branch}.{chance.randrange(20, 200)}.{chance.randrange(10):02}"
            inputs = inputs_for(catalog, model, platform, driver)
            candidates = rank(inputs).candidates
            check(inputs, target, candidates)
            fitting += bool(candidates)
    assert bool(fitting) == (platform != "macos-arm64")


def test_every_model_with_random_overrides(catalog):
    chance = random.Random(SEED)
    releases = sorted({row["torch"] for row in BUILDS})
    outcomes = []
    for model in catalog.gpus * 2:
        inputs = inputs_for(
            catalog,
            model,
            model.platform or chance.choice([*PLATFORMS[:3], *[PLATFORMS[0]] * 4]),
            f"{chance.choice(BRANCHES[6:])}.99" if model.vendor == "nvidia" else None,
            chance.choice(["2.17", "2.28", "2.41"]),
            torch_index=chance.choice([None, None, "pypi"]),
            python=chance.choice([None, None, None, "3.8", "3.11", "3.14"]),
            torch=chance.choice([None, None, SpecifierSet(f"=={chance.choice(releases)}")]),
        )
        try:
            candidates = make_plan(inputs).ranking.candidates
        except RefusedError as refusal:
            candidates, hint = (), refusal.hint
        check(inputs, model.target, candidates)
        assert candidates or "\n- " in hint
        outcomes.append(bool(candidates))
    assert 0.2 < sum(outcomes) / len(outcomes) < 0.8
