import json

import pytest

from envbuilder.catalog.model import LINUX, LINUX_ARM, MACOS, WINDOWS
from envbuilder.machine import describe as module
from envbuilder.machine.describe import Description, describe
from envbuilder.machine.model import Gpu, Machine
from envbuilder.util.errors import InputError
from tests.machine.system import targets
from tests.machine.test_saved import CONTRACT, FORMAT_1

HERE = Machine(LINUX, glibc="2.39", gpus=(Gpu("Intel GPU", "intel", source="pci"),))


@pytest.fixture
def described(catalog, monkeypatch):
    def described(tables=None, on=LINUX, here=HERE, **flags):
        monkeypatch.setattr(module, "this_platform", lambda: on)
        tables = {name: {**t, "folder": FORMAT_1.parent} for name, t in (tables or {}).items()}
        return describe(Description(**flags), catalog, lambda: here, tables)

    return described


def summary(machines):
    return [(m.platform, targets(m.deciding_gpus()), m.driver) for m in machines]


def test_no_flags_mean_this_machine(described):
    assert not Description()
    assert described() == described(platform="linux") == (HERE,)


def test_a_described_machine_is_not_detected(catalog):
    assert describe(Description(gpu=("t4",)), catalog, here=pytest.fail)


@pytest.mark.parametrize(
    ("flags", "machines"),
    [
        ({"gpu": ("t4",)}, [(LINUX, ["sm_75"], "580")]),
        ({"gpu": ("k80",)}, [(LINUX, ["sm_37"], "470")]),
        ({"gpu": ("v100", "8.6"), "driver": "R535"}, [(LINUX, ["sm_70", "sm_86"], "535")]),
        ({"gpu": ("t4", "mi300x")}, [(LINUX, ["sm_75", "gfx942"], "580")]),
        ({"gpu": ("None",)}, [(LINUX, [], None)]),
        ({"gpu": ("gh200",)}, [(LINUX_ARM, ["sm_90"], "580")]),
        ({"gpu": ("8.7",)}, [(LINUX_ARM, ["sm_87"], "580")]),
        ({"gpu": ("m2",)}, [(MACOS, [None], None)]),
        ({"gpu": ("t4",), "on": MACOS}, [(LINUX, ["sm_75"], "580")]),
        ({"gpu": ("t4",), "on": WINDOWS}, [(WINDOWS, ["sm_75"], "580")]),
        ({"gpu": ("t4",), "platform": "linux/arm64"}, [(LINUX_ARM, ["sm_75"], "580")]),
        ({"platform": "windows"}, [(WINDOWS, [], None)]),
        ({"platform": "macos"}, [(MACOS, [None], None)]),
        ({"instance": ("ml.G4DN.xlarge",), "on": WINDOWS}, [(LINUX, ["sm_75"], "580")]),
        (
            {"instance": ("nc6", "g5g.xlarge")},
            [(LINUX, ["sm_37"], "470"), (LINUX_ARM, ["sm_75"], "580")],
        ),
        ({"machine": (FORMAT_1,)}, [(LINUX, ["sm_80"], "535.183.01")]),
        (
            {"machine": (FORMAT_1,), "instance": ("g4ad.xlarge",), "driver": "570.26"},
            [(LINUX, ["sm_80"], "570.26"), (LINUX, ["gfx1011"], None)],
        ),
    ],
)
def test_flags(described, flags, machines):
    assert summary(described(**flags)) == machines


def test_each_fact_says_whether_it_was_given_or_assumed(described):
    (machine,) = described(gpu=("t4",))
    assert (machine.glibc, machine.sources) == ("2.28", {"driver": "assumed", "glibc": "assumed"})
    (machine,) = described(machine=(FORMAT_1,), driver="580", glibc="2.17")
    assert (machine.glibc, machine.driver_cuda) == ("2.17", None)
    assert machine.sources == {"driver": "described", "glibc": "described"}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"gpu": ("none", "t4")}, "contradicts"),
        ({"gpu": ("t4",), "platform": "macos"}, "does not come with macos-arm64"),
        ({"gpu": ("gh200",), "platform": LINUX}, "--platform linux-aarch64"),
        ({"gpu": ("t4",), "driver": "12.2"}, "such as 535.183.01"),
        ({"gpu": ("t4",), "glibc": "228"}, "such as 2.28"),
        ({"driver": "535"}, "Name one with --gpu"),
        ({"platform": "windows", "glibc": "2.28"}, "has no glibc"),
        ({"platform": "solaris"}, "Choose from"),
        ({"instance": ("g4dn.xlarg",)}, "Did you mean g4dn.xlarge"),
        ({"instance": ("g5g.xlarge",), "platform": LINUX}, "Drop --platform"),
        ({"machine": (FORMAT_1.with_name("absent.json"),)}, "Cannot read"),
        ({"target": ("prd",), "tables": {"prod": {}}}, "Did you mean prod"),
        ({"target": ("a",), "tables": {"a": {}}}, "describes nothing"),
        ({"target": ("a",), "tables": {"a": {"gpus": "t4"}}}, "Did you mean gpu"),
        ({"target": ("a",), "tables": {"a": {"glibc": 2.3}}}, "Put it in quotes"),
    ],
)
def test_errors_say_what_to_do(described, flags, words):
    with pytest.raises(InputError) as caught:
        described(**flags)
    assert words in f"{caught.value.message} {caught.value.hint}"


@pytest.mark.parametrize("on", [LINUX, LINUX_ARM, WINDOWS, MACOS])
@pytest.mark.parametrize(
    ("table", "machine"),
    [
        ({"gpu": ["t4", "a100"], "driver": 535}, (LINUX, ["sm_75", "sm_80"], "535")),
        ({"instance": "p3.2xlarge"}, (LINUX, ["sm_70"], "580")),
        ({"machine": FORMAT_1.name}, (LINUX, ["sm_80"], "535.183.01")),
        ({"glibc": "2.17"}, (LINUX, [], None)),
        ({"platform": "windows"}, (WINDOWS, [], None)),
        ({"platform": "macos"}, (MACOS, [None], None)),
    ],
)
def test_a_target_is_the_same_machine_wherever_it_is_read(described, on, table, machine):
    machines = described({"prod": table}, on=on, target=("prod",))
    assert summary(machines) == [machine]
    assert machines[0].label == "prod"


def test_flags_override_a_target(described):
    machines = described({"a": {"gpu": "t4", "driver": "470"}}, target=("a",), driver="535")
    assert summary(machines) == [(LINUX, ["sm_75"], "535")]


def test_a_hand_written_file_may_give_only_the_gpus_name(described, tmp_path):
    path = tmp_path / "box.json"
    path.write_text(json.dumps(CONTRACT | {"gpus": [{"name": "MI300X", "vendor": "amd"}]}))
    assert targets(described(machine=(path,))[0].deciding_gpus()) == ["gfx942"]
    path.write_text(json.dumps(CONTRACT | {"gpus": [{"name": "big one", "vendor": "amd"}]}))
    with pytest.raises(InputError, match="what kind of GPU 'big one' is"):
        described(machine=(path,))
