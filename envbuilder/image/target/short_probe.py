"""Run the probe's first part in one process, for user data, which has no room for the second."""

from __future__ import annotations

import contextlib
import json
import signal
import sys
from functools import partial
from typing import TYPE_CHECKING, Any, Callable

if TYPE_CHECKING:  # So that the calls below are checked against the probe.
    from envbuilder.verify import probe
else:
    import checks as probe

checks: list[dict[str, Any]] = []


def check(check_id: str, name: str, device: str, run: Callable[..., str], *arguments: Any) -> bool:
    with contextlib.redirect_stdout(sys.stderr):
        checks.append({"name": name, **probe.attempt(check_id, device, partial(run, *arguments))})
    return not checks[-1]["problem"]


def convolves(device: str, dtype: str) -> bool:
    return check(dtype, f"convolution {dtype}", device, probe.convolution, device, dtype)


def works(device: str) -> bool:
    multiplies = check(probe.PRODUCT, "matrix product", device, probe.matrix_product, device)
    return multiplies and convolves(device, "float32")


assert sys.platform != "win32"
signal.alarm(1800)  # Ends a hang.
options = dict(word[2:].split("=", 1) for word in sys.argv[1:] if "=" in word)
kind = options["device"]
devices = []
if check("import", "import torch", "cpu", probe.import_torch):
    if kind != "cpu" and check(probe.OPEN, "open GPU", kind, probe.find_gpus, kind, 1, []):
        for device in probe.gpu_devices(kind, []):
            if check(probe.OPEN, "open GPU", device, probe.open_gpu, device) and works(device):
                devices.append(device)
    if not devices and works("cpu") and kind == "cpu":
        devices.append("cpu")
if devices and "smoke" in options:
    device = devices[0]
    check("smoke", options["smoke-name"], device, probe.smoke_test, options["smoke"], None, device)
# These come last, since an error in them is a warning and can spoil every later call.
for device in [] if kind == "cpu" else devices:
    convolves(device, "float16")
    convolves(device, "bfloat16")
report = {"schema": 1, "verdict": probe.verdict_of(checks), "checks": checks}
sys.stdout.write(json.dumps(report))
