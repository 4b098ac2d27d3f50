"""Speaks the probe's protocol about the tiny torch, which has no tensors to check."""

import importlib
import json
import os
import runpy
import sys
import sysconfig

sys.path.pop(0)
arguments = [argument[2:].split("=", 1) for argument in sys.argv[1:] if "=" in argument]
options = dict(arguments)
facts = {"site_packages": sysconfig.get_path("platlib")}
checks = []


def check(name, device, run):
    try:
        status, detail = "passed", str(run())
    except Exception as error:
        status, detail = "failed", str(error)
    checks.append({"name": name, "device": device, "status": status, "detail": detail})


def convolve():
    if error := importlib.import_module("torch").ON_GPU:
        raise RuntimeError(error)
    return os.environ.get("HSA_OVERRIDE_GFX_VERSION", "ran")


check("import torch", "cpu", lambda: facts.update(importlib.import_module("torch").FACTS))
if options["device"] != "cpu":
    check("convolution float32", "cuda:0", convolve)
for module in (value for name, value in arguments if name == "module"):
    check("import extensions", "cpu", lambda name=module: importlib.import_module(name).__name__)
if "smoke" in options:
    check(options["smoke-name"], "cpu", lambda: runpy.run_path(options["smoke"]).get("result"))
verdict = "cpu-verified" if options["device"] == "cpu" else "gpu-verified"
if any(entry["status"] == "failed" for entry in checks):
    verdict = "failed"
print(json.dumps({"schema": 1, "verdict": verdict, "checks": checks, "facts": facts}, indent=2))
