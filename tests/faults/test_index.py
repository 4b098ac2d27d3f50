"""An index that fails, as each of the programs that read it meets the failure."""

import pytest

from tests.faults.bench import FAULTS, assert_failed
from tests.support.server import RESET
from tests.support.wheels import wheel

pytestmark = pytest.mark.faults

OTHER_WHEEL = wheel("plots", "1.0", files={"plots/extra.py": ""}).data
INDEX_FAULTS = FAULTS | {
    "404": (404, "404", "lacks a file that it lists"),
    "429": (429, "429", "busy or down"),
    "wrong bytes": (OTHER_WHEEL, "other bytes than it lists"),
}


def lock_elsewhere(bench):
    """With a lock and an empty cache, the installer is the first to ask for a file."""
    bench.succeed("lock", env={"ENVBUILD_CACHE_DIR": str(bench.folder / "other cache")})


def test_the_main_index_while_resolving(bench):
    bench.succeed("lock")
    bench.want()
    faults = INDEX_FAULTS | {
        "404": (404, "lists neither", "usually ends in /simple"),
        "wrong bytes": (b"<html>Sign in", "a proxy answered for it"),
    }

    bench.suffer("/simple/", faults, bench.locks, "lock")

    assert "+ plots 1.0" in bench.succeed("lock").said


def test_a_package_that_a_sound_index_lacks_is_still_the_projects_fault(bench):
    bench.require("no-such-package")

    assert_failed(bench.run("lock"), 3, "no-such-package was not found")


def test_the_torch_index(bench):
    bench.build_earlier()
    absent = ("lists nothing, or access to it is refused", "--torch-index pypi")
    faults = INDEX_FAULTS | {"403": (403, *absent), "404": (404, *absent)}
    faults["wrong bytes"] = (b"<html>Sign in", *absent)

    bench.suffer("/whl/cpu/torch/", faults, bench.prefix, "create")

    bench.assert_builds()


def test_a_download_by_uv(bench):
    bench.build_earlier()
    lock_elsewhere(bench)

    bench.suffer("/files/plots", INDEX_FAULTS, bench.prefix, "create")

    bench.assert_builds()


def test_pip_does_not_keep_wrong_bytes_for_the_next_run(bench):
    bench.build_earlier()
    bench.succeed("lock")
    faults = {"wrong bytes": INDEX_FAULTS["wrong bytes"]}

    bench.suffer("/files/plots", faults, bench.prefix, "create", "--installer=pip")

    bench.assert_builds("--installer=pip")


def test_a_fault_that_passes_is_ridden_out(bench):
    bench.want()
    answers = {
        "/whl/cpu/torch/": RESET,
        "/whl/cpu/torchvision/": 429,
        "/simple/pillow/": 503,
        "/simple/plots/": 429,
        "/files/plots-1.0-py3-none-any.whl": 503,
    }
    bench.server.intercept = lambda path: answers.pop(path, None)

    bench.assert_builds(env={"UV_HTTP_RETRIES": "3"})

    assert not answers
