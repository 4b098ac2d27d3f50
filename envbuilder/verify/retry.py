"""Which other build, if any, could cure a failure on a real GPU."""

import re
from collections.abc import Callable

from envbuilder.catalog.model import Build
from envbuilder.plan.model import Candidate, Plan
from envbuilder.verify.inspection import has_limit, shows_limit
from envbuilder.verify.report import Check, Report

_DRIVER_TOO_OLD = re.compile(
    r"driver.*(too old|insufficient)|unsupported toolchain|requires a newer driver"
    r"|not supported in the installed CUDA driver|Error 804",
    re.IGNORECASE,
)
_NO_CODE = re.compile(r"no kernel image|invalid device function|NoBinaryForGpu", re.IGNORECASE)
_LIBRARY = re.compile(
    r"CU(DNN|BLAS)_STATUS_|CUFFT_\w*ERROR"
    r"|miopenStatus|nvrtc|unable to find an engine|valid cuDNN algorithm",
    re.IGNORECASE,
)


def next_candidate(plan: Plan, report: Report, tried: list[Candidate]) -> Candidate | None:
    """Return the best build that differs from those tried in a way that could help."""
    failures = report.failures
    if report.machine_at_fault or not all(failure.on_gpu for failure in failures):
        return None
    differs = _difference_needed(failures)
    if not differs:
        return None
    gpus = plan.gpus
    met_limit = any(map(shows_limit, failures))
    for candidate in plan.ranking.candidates:
        if candidate in tried or candidate.overruled:
            continue
        if met_limit and has_limit(candidate.build, gpus, plan.inputs.catalog):
            continue
        if all(differs(candidate.build, earlier.build) for earlier in tried):
            return candidate
    return None


def _difference_needed(failures: list[Check]) -> Callable[[Build, Build], bool] | None:
    """Return a test of whether a build could cure what a failed one did, if any could."""
    said = "\n".join(failure.detail for failure in failures)
    if _DRIVER_TOO_OLD.search(said):
        return lambda build, failed: build.toolkit[:1] < failed.toolkit[:1]
    if _NO_CODE.search(said):
        return lambda build, failed: build.targets != failed.targets
    if _LIBRARY.search(said) or any(failure.problem in ("wrong", "crash") for failure in failures):
        return lambda build, failed: build.variant != failed.variant
    return None
