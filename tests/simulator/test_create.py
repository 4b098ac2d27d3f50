"""`create`, and its retry, with real torch on simulated cards."""

import pytest

from tests.simulator.machine import EXCLUSIVE, FREE, FULL, NEARLY_FULL, WRONG, Card
from tests.simulator.reports import devices, problems
from tests.support.torch import envbuild

pytestmark = pytest.mark.e2e
BUSY = ("skipped", "busy")


@pytest.fixture
def create(simulator, folder):
    (folder / "requirements.txt").write_text("torch\n")

    def run(cards, project, *flags):
        env = simulator.machine(*cards)
        return envbuild("create", project, *flags, "--json", real_probe=True, env=env, cwd=folder)

    return run


def test_yolov5_is_verified_on_the_free_one_of_two_cards(create):
    run = create([FULL, FREE], "yolov5")

    assert (run.code, run.json["verdict"], run.json["attempts"]) == (0, "gpu-verified", [])
    assert problems(run.json) == {("open GPU", "cuda:0"): BUSY}
    for name in ("convolution float32", "torchvision NMS", "DataLoader", "yolov5 training step"):
        assert devices(run.json, name, "passed") == ["cuda:1"]
    (note,) = run.json["notes"]
    assert note.startswith("cuda:0 was skipped: it has less than 512 MiB free")


def test_yolov5_fails_with_a_wrong_kernel(create, environment):
    """With torch pinned, there is no other build to download and try."""
    run = create([WRONG], "yolov5", "--torch", environment["torch"].partition("+")[0])

    assert (run.code, run.json["verdict"]) == (5, "failed")
    assert problems(run.json)["convolution float32", "cuda:0"] == ("failed", "wrong")
    assert devices(run.json, "matrix product", "passed") == ["cuda:0"]


def test_with_no_card_free_the_first_build_is_kept_and_inspected(create):
    run = create([NEARLY_FULL, EXCLUSIVE], ".")

    assert (run.code, run.json["verdict"], run.json["attempts"]) == (0, "inspected", [])
    assert problems(run.json) == {("open GPU", "cuda:0"): BUSY, ("open GPU", "cuda:1"): BUSY}
    assert devices(run.json, "open GPU", "passed") == []
    assert devices(run.json, "convolution float32", "passed") == ["cpu"]
    assert devices(run.json, "cuDNN code", "passed") == ["sm_86"]
    assert "another process holds it" in run.json["notes"][1]
    assert run.json["notes"][2].startswith("No GPU is free")


def test_a_build_with_a_wrong_kernel_gives_way_to_another(create, environment):
    run = create([Card(fault=f"wrong values in torch {environment['torch']}")], ".")

    assert (run.code, run.json["verdict"]) == (0, "gpu-verified"), run.said
    (attempt,) = run.json["attempts"]
    assert "failed convolution float32 on cuda:0: the output differs" in attempt
    assert run.json["plan"]["torch"]["variant"] != environment["plan"]["torch"]["variant"]


def test_one_faulty_card_beside_a_sound_twin_causes_no_reinstall(create):
    run = create([FREE, WRONG], ".")

    assert (run.code, run.json["verdict"], run.json["attempts"]) == (5, "failed", [])
    assert problems(run.json)["convolution float32", "cuda:1"] == ("failed", "machine")
    assert run.json["hint"].startswith("The machine is at fault")
