import shutil
import sys

import pytest

from envbuilder.config.settings import load_settings
from envbuilder.tools.uv import run_uv
from tests.support.driver import simulated_driver
from tests.support.torch import envbuild, installed

pytestmark = pytest.mark.e2e


def test_an_old_torch_with_numpy_2_and_the_wrong_torchvision_is_repaired(tmp_path):
    (tmp_path / "requirements.txt").write_text("torch==2.0.1\ntorchvision")
    prefix, options = tmp_path / ".venv", {"real_probe": True}
    options["env"] = simulated_driver(tmp_path / "driver", gpus=())
    python = sys.executable if sys.version_info < (3, 12) else "3.11"
    assert envbuild("create", tmp_path, "--python", python, **options).code == 0
    shutil.rmtree(prefix / ".envbuild")  # With its lock, the repair would need no reasoning.
    wrong = ["--no-deps", "numpy>=2", "torchvision==0.25.0"]
    assert run_uv(["pip", "install", f"--python={prefix}/bin/python", *wrong], load_settings()).ok

    run = envbuild("doctor", prefix, "--fix", "--yes", "--json", **options)

    assert {"numpy2_old_torch", "companion_mismatch"} <= {f["cause"] for f in run.json["findings"]}
    assert run.json["repair"]["status"] == "repaired"
    assert run.json["repair"]["verdict"] == "cpu-verified"
    assert (installed(prefix)["torch"], installed(prefix)["torchvision"]) == ("2.0.1", "0.15.2")
    shutil.rmtree(prefix)
