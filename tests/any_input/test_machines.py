"""Machines as they are described, saved and detected."""

import json
from dataclasses import replace

import pytest

from envbuilder.machine.describe import Description, describe
from envbuilder.machine.file import machine_from_json, machine_to_json
from envbuilder.machine.model import Machine
from envbuilder.machine.reading import Card
from envbuilder.machine.visibility import VARIABLE, visible_cards
from envbuilder.plan.document import plan_to_json
from envbuilder.plan.planner import make_plan
from envbuilder.util.errors import NoFitError
from envbuilder.util.files import parse_toml
from tests.machine.system import AMD, T4
from tests.machine.test_saved import FORMAT_1
from tests.machine.test_smi import BANNER, ROW
from tests.support.mutation import Json, Text, Toml, survives


@pytest.fixture
def plan_for(inputs):
    def plan(machines):
        try:
            return plan_to_json(make_plan(replace(inputs, machines=machines)))
        except NoFitError:
            return None

    return plan


@pytest.fixture
def described(plan_for, catalog):
    def plan(description, targets=None):
        plan_for(describe(description, catalog, lambda: Machine("linux-x86_64"), targets))

    return plan


@pytest.mark.parametrize(
    ("flag", "sample"),
    [
        *(("gpu", name) for name in ("RTX 3060 Laptop", "A100-SXM4-80GB", "8.6", "gfx1100")),
        ("instance", "g5.xlarge"),
        ("driver", "535.183.01"),
        ("platform", "linux-x86_64"),
        ("glibc", "2.28"),
    ],
)
def test_flags(described, flag, sample):
    def use(text):
        described(Description(**{"gpu": ("8.6",), flag: (text,) if repeatable else text}))

    repeatable = flag in ("gpu", "instance")
    survives(use, Text(sample), rounds=30)


def test_targets(described):
    def use(text):
        target = {**parse_toml(text, "target"), "folder": FORMAT_1.parent}
        described(Description(target=("a",)), {"a": target})

    survives(use, Toml({"gpu": ["t4"], "driver": "535", "platform": "linux", "glibc": "2.28"}), 50)
    survives(use, Toml({"instance": "g5.xlarge", "machine": [FORMAT_1.name]}), 50)


def test_machine_files(described, write):
    survives(
        lambda text: described(Description(machine=(write("machine.json", text),))),
        Json(json.loads(FORMAT_1.read_bytes())),
    )


@pytest.mark.parametrize("sample", ["0,1,2", "GPU-0,MIG-GPU-1/1/0"])
def test_visible_devices(sample):
    def use(text):
        assert (visible_cards(cards, {VARIABLE: text}) or set()) <= {0, 1, 2}

    cards = [Card("T4", uuid="GPU-0"), Card("L4", uuid="GPU-1", mig=True), Card(lost=True)]
    survives(use, Text(sample), refusal=())


@pytest.fixture
def detect(system, plan_for):
    """Detection refuses nothing, and what it saves can be read again."""
    return lambda: plan_for((machine_from_json(machine_to_json(system.detect()), ""),))


def test_system_files(system, detect):
    system.card(T4)
    system.card("744c", vendor=AMD)
    system.kfd_node("744c", 110000, gib=24)
    system.kernel_module("535.183.01")
    system.write("proc/device-tree/compatible", "nvidia,p3737\0nvidia,tegra234\0")
    for path in sorted(path for path in system.root.rglob("*") if path.is_file()):

        def use(text, path=path):
            system.write(path, text)
            detect()

        sample = path.read_text()
        survives(use, Text(sample), rounds=10, refusal=())
        system.write(path, sample)


def test_nvidia_smi(system, detect, programs):
    def use(text):
        banner, _, rows = text.partition("\v")
        programs(lambda argv: rows if argv[1:] else banner)
        detect()

    system.program("usr/bin/nvidia-smi", "")
    versions = next(line for line in BANNER.splitlines() if "Driver Version" in line)
    survives(use, Text(f"{versions.strip('| ')}\v{', '.join(ROW.values())}"), refusal=())
