"""`create` and `verify` where a simulated driver shows a GPU."""

import pytest

from tests.support.libraries import elf
from tests.support.torch import installed, torch_wheel
from tests.support.wheels import wheel

T4 = ("Tesla T4", "7.5", 15360)
CUDNN = "cuDNN error: CUDNN_STATUS_NOT_INITIALIZED at 0x7f3ecc000000"


def fail_on_gpu(shop, error, *builds):
    shop.plug_in(T4)
    shop.require("torch")
    for version, variant in builds:
        built = torch_wheel(version, variant, labelled=variant != "cu130", on_gpu=error)
        page = "/simple/torch/" if variant == "cu130" else f"/whl/{variant}/torch/"
        listed = shop.server.pages.get(page, [])
        listed[:] = [entry for entry in listed if entry["filename"] != built.filename]
        shop.server.add(built) if variant == "cu130" else shop.server.add_torch(variant, built)


def test_the_detected_gpu_and_driver_decide_the_build(shop):
    shop.plug_in(T4, driver="535.183.01")

    run = shop.create("--json")

    assert run.json["verdict"] == "gpu-verified"
    assert installed(shop.prefix)["torch"] == "2.14.1+cu126"


def test_a_failure_that_another_build_cures_is_retried(shop):
    fail_on_gpu(shop, CUDNN, ("2.14.1", "cu130"), ("2.14.1", "cu126"))
    shop.server.add_torch("cu132", torch_wheel("2.14.1", "cu132"))

    run = shop.create("--json")

    assert (run.code, run.json["verdict"]) == (0, "gpu-verified")
    assert [attempt.split(" failed")[0] for attempt in run.json["attempts"]] == [
        "torch 2.14.1 cu130",
        "torch 2.14.1 cu126",
    ]
    assert installed(shop.prefix)["torch"] == "2.14.1+cu132"


def test_two_more_builds_are_tried_at_most(shop):
    fail_on_gpu(shop, CUDNN, *(("2.14.1", variant) for variant in ("cu130", "cu132", "cu126")))

    run = shop.create("--json")

    assert (run.code, len(run.json["attempts"])) == (5, 2)


@pytest.mark.parametrize("error", ["Your NVIDIA driver is too old", "no kernel image is available"])
def test_a_build_that_would_fail_the_same_way_is_not_tried(shop, error):
    fail_on_gpu(shop, error, ("2.14.1", "cu130"), ("2.14.1", "cu132"))
    shop.plug_in(T4, driver="595.45.04", cuda="13.2")

    assert len(shop.create("--json").json["attempts"]) == 1
    assert installed(shop.prefix)["torch"] == "2.14.1+cu126"


def test_a_fault_of_the_machine_is_not_retried(shop):
    fail_on_gpu(shop, "CUBLAS_STATUS_ALLOC_FAILED: out of memory", ("2.14.1", "cu130"))

    run = shop.create("--json")

    assert (run.code, run.json["attempts"]) == (5, [])


def test_a_broken_driver_fails_and_never_passes_on_the_cpu(shop):
    shop.create()
    shop.plug_in(T4, init_error=18)

    run = shop.verify("--json")

    assert (run.code, run.json["verdict"]) == (5, "failed")
    assert "version mismatch" in run.json["checks"][0]["detail"]
    assert shop.verify("--gpu", "none").code == 0


def test_a_machine_that_is_not_this_one_is_inspected_and_not_run(shop):
    shop.plug_in(T4)

    for flags in (("--gpu", "v100"), ("--gpu", "t4", "--driver", "535")):
        checks = shop.create(*flags, "--json").json
        assert checks["verdict"] == "inspected"
        assert "cuda:0" not in {check["device"] for check in checks["checks"]}


def test_an_image_is_inspected_until_it_boots_on_the_gpu(shop):
    shop.create("--gpu", "t4")

    assert shop.verify("--json").json["verdict"] == "inspected"
    assert shop.verify("--gpu", "v100", "--json").json["verdict"] == "failed"
    shop.plug_in(T4)
    assert shop.verify("--json").json["verdict"] == "gpu-verified"


def test_a_hidden_gpu_still_decides_the_build(shop):
    shop.plug_in(T4)

    run = shop.create("--json", env={"CUDA_VISIBLE_DEVICES": ""})

    assert (run.json["plan"]["torch"]["variant"], run.json["verdict"]) == ("cu130", "inspected")


def test_a_retry_that_cannot_be_installed_leaves_the_first_attempt(shop):
    fail_on_gpu(shop, CUDNN, ("2.14.1", "cu130"))
    path = "/whl/cu126/torch-2.14.1+cu126-py3-none-any.whl"
    shop.server.files[path] = torch_wheel("2.14.1", "cu126", files={"other": ""}).data

    run = shop.create("--json")

    assert (run.code, installed(shop.prefix)["torch"]) == (5, "2.14.1")
    assert "CUDNN_STATUS_NOT_INITIALIZED" in run.stdout


def test_another_packages_missing_code_is_a_warning_on_the_gpu(shop):
    shop.plug_in(T4)
    shop.server.add(wheel("attn", "1.0", files={"attn/_C.so": elf({"sm_90": 4})}))
    shop.require("attn")

    run = shop.create("--json")

    assert run.json["verdict"] == "gpu-verified"
    assert run.json["notes"] == ["attn has no code for Tesla T4 (sm_75); it has sm_90."]


def test_a_lost_file_fails_although_the_gpu_works(shop):
    shop.plug_in(T4)
    shop.create()
    next(shop.prefix.glob("lib/*/site-packages/torch/lib/libcublas*")).unlink()

    report = shop.verify("--json").json

    assert report["verdict"] == "failed"
    assert [c["name"] for c in report["checks"] if c["status"] == "failed"] == ["package files"]
