"""How extensions' wheels steer the choice, and what the plan says of them."""

import csv

import pytest
from packaging.version import Version

from envbuilder.project.marks import Mark, mark_of
from envbuilder.project.publishers import is_from_own_publisher, published, publishers
from envbuilder.project.tables import DATA, names
from envbuilder.util.errors import InputError

RELEASES = "https://github.com/Dao-AILab/flash-attention/releases/download"
WHEEL = f"{RELEASES}/v2.7.4/flash_attn-2.7.4+cu12torch2.6cxx11abi{{}}-cp310-cp310-linux_x86_64.whl"
MMCV = "-f https://download.openmmlab.com/mmcv/dist/cu121/torch2.1.0/index.html"


def choice(plan):
    return f"{plan.build} {plan.python}"


def said(plan):
    return " ".join(plan.reasons + plan.warnings)


@pytest.mark.parametrize(
    ("gpu", "lines", "expected"),
    [
        ("a100", ["flash-attn"], "2.10.0 cu128 3.12"),
        ("a100", ["flash-attn==2.5.8"], "2.3.1 cu121 3.11"),
        ("a100", ["flash-attn", "mmcv"], "2.4.1 cu121 3.12"),
        ("h100", ["mamba-ssm", "causal-conv1d"], "2.10.0 cu128 3.12"),
        ("t4", ["torch-scatter", "torch-sparse"], "2.12.1 cu130 3.12"),
        ("t4", ["pytorch3d"], "2.5.1 cu121 3.10"),
        ("t4", ["detectron2"], "1.10.2 cu102 3.9"),
        ("t4", ["torch>=2.1", "mmcv", MMCV], "2.1.2 cu121 3.11"),
        ("t4", ["torch>=2.2", "mmcv", MMCV], "2.4.1 cu121 3.12"),
        ("a100", [WHEEL.format("FALSE")], "2.6.0 cu124 3.10"),
        ("a100", [WHEEL.format("TRUE")], "2.6.0 cu126 3.10"),
    ],
)
def test_a_free_torch_is_the_newest_with_wheels(plan, gpu, lines, expected):
    made = plan(gpu, lines=lines)

    assert (choice(made), made.extensions) == (expected, ())
    assert "Otherwise it would be 2.16.0 cu132." in made.reasons[0]
    assert not [change for change in made.changes if change.action == "deferred"]


def test_the_address_is_the_one_that_the_publisher_uses(plan):
    assert plan("a100", lines=["flash-attn"]).wheels["flash-attn"].url == (
        f"{RELEASES}/v2.8.1/flash_attn-2.8.1+cu12torch2.10cxx11abiTRUE-cp312-cp312-linux_x86_64.whl"
    )


def test_a_wheel_never_leads_to_a_torch_that_the_gpu_cannot_run(plan):
    made = plan("12.0", lines=["mmcv"])

    assert (choice(made), [d.name for d in made.extensions]) == ("2.16.0 cu132 3.12", ["mmcv"])
    assert "mmcv will be compiled" in said(made)
    assert "--wheel-index astral would save compiling mmcv" in said(made)
    assert choice(plan("12.0", lines=["mmcv"], wheel_index="astral")) == "2.12.1 cu130 3.12"


def test_a_pin_on_torch_outranks_a_wheel(plan):
    made = plan("a100", lines=["torch==2.14.1", WHEEL.format("TRUE")])

    assert made.build.torch == Version("2.14.1")
    assert "is for torch 2.6 cu12 with the C++11 ABI, and is unlikely to load" in said(made)


def test_a_wheel_for_another_python_is_named_and_still_steers_torch(plan):
    made = plan("a100", lines=[WHEEL.format("TRUE")], python="3.12")

    assert choice(made) == "2.6.0 cu126 3.12"
    assert "is not for Python 3.12" in said(made)


def test_a_bare_repository_is_known_by_its_package(plan):
    made = plan("v100", lines=["git+https://example.org/flash-attention"])

    assert "flash-attn>=2 cannot run on" in said(made)


def test_a_source_of_its_own_is_compiled_whatever_is_published(plan):
    made = plan("a100", lines=["flash-attn @ git+https://example.org/flash-attention"])

    assert (choice(made), made.wheels) == ("2.16.0 cu132 3.12", {})
    assert "flash-attn will be compiled" in said(made)


def test_going_back_years_is_a_warning(plan):
    assert "torch 1.10.2 is from 2022" in said(plan("t4", lines=["detectron2"]))
    assert " is from " not in said(plan("a100", lines=["flash-attn"]))


@pytest.mark.parametrize(
    ("gpu", "line", "runs"),
    [
        ("v100", "flash-attn", False),
        ("t4", "flash-attn", False),
        ("t4", WHEEL.format("FALSE"), False),
        ("t4", "flash-attn<2", True),
        ("a100", "flash-attn", True),
    ],
)
def test_a_package_that_cannot_run_on_the_gpu_is_named(plan, gpu, line, runs):
    assert ("flash-attn>=2 cannot run on" not in said(plan(gpu, lines=[line]))) == runs


def test_an_unknown_third_party_is_refused(plan):
    with pytest.raises(InputError, match="wheel-index cannot be 'astrol'"):
        plan("t4", wheel_index="astrol")


@pytest.mark.parametrize(
    ("text", "mark"),
    [
        ("2.1.2+pt210cu128", Mark((2, 10), "128")),
        ("2.1.0+pt113cpu", Mark((1, 13), cpu=True)),
        ("2.8.3+cu.12.8.torch.2.11", Mark((2, 11), "128")),
        ("https://host/whl/torch-2.8.0%2Bcu128.html", Mark((2, 8), "128")),
        ("https://host/py310_cu121_pyt1121/download.html", Mark((1, 12, 1), "121")),
        ("1.0+mine", Mark()),
    ],
)
def test_what_a_label_or_an_address_says(text, mark):
    assert mark_of(text) == mark


def test_only_its_own_releases_count_as_a_packages_publisher():
    assert is_from_own_publisher("flash-attn", f"{RELEASES}/v1/a.whl")
    assert not is_from_own_publisher("mmcv", f"{RELEASES}/v1/a.whl")
    assert not is_from_own_publisher("flash-attn", f"{RELEASES}/%2E%2E/%2E%2E/other/a.whl")


def test_every_row_of_the_data_has_a_publisher_and_a_source():
    by_name = {publisher.name: publisher for publisher in publishers()}
    for row in csv.DictReader((DATA / "extension_wheels.csv").read_text("utf-8").splitlines()):
        publisher = by_name[row["publisher"]]
        assert row["source"]
        assert row["package"] in (publisher.packages or names("packages", "extensions"))
        assert published(row["package"])
        if publisher.file:
            assert row["cuda"]
            assert Version(row["versions"].removeprefix("=="))
