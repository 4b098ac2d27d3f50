"""Speaks the probe's protocol about the tiny torch, which has no tensors to check."""

import importlib
import json
import os
import platform
import runpy
import sys
import sysconfig


def run_checks(arguments, facts):
    options, checks = dict(arguments), []

    def check(check_id, name, device, run):
        try:
            status, detail = "passed", str(run())
        except Exception as error:
            status, detail = "failed", str(error)
        checks.append({"id": check_id, "name": name, "device": device})
        checks[-1].update(status=status, detail=detail)

    def convolve():
        if error := importlib.import_module("torch").ON_GPU:
            raise RuntimeError(error)
        return os.environ.get("HSA_OVERRIDE_GFX_VERSION", "ran")

    load = importlib.import_module
    check("import", "import torch", "cpu", lambda: facts.update(load("torch").FACTS))
    if options["device"] == "cpu":
        check("float32", "convolution float32", "cpu", lambda: "ran")
    else:
        check("float32", "convolution float32", "cuda:0", convolve)
    for module in (value for name, value in arguments if name == "module"):
        check("extensions", "import extensions", "cpu", lambda name=module: load(name).__name__)
    if script := options.get("smoke"):
        check("smoke", options["smoke-name"], "cpu", lambda: runpy.run_path(script).get("result"))
    return checks


if __name__ == "__main__":
    sys.path.pop(0)
    arguments = [argument[2:].split("=", 1) for argument in sys.argv[1:] if "=" in argument]
    facts = {
        "python": platform.python_version(),
        "site_packages": sysconfig.get_path("platlib"),
        "prefix": sys.prefix,
        "path": sys.path,
        "libdir": sysconfig.get_config_var("LIBDIR"),
        "machine": platform.machine(),
    }
    checks = run_checks(arguments, facts)
    verdict = "cpu-verified" if dict(arguments)["device"] == "cpu" else "gpu-verified"
    if any(entry["status"] == "failed" for entry in checks):
        verdict = "failed"
    print(json.dumps({"schema": 1, "verdict": verdict, "checks": checks, "facts": facts}, indent=2))
