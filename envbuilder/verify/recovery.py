"""Which other build, if any, could cure a failure on a real GPU."""

import re
from collections.abc import Callable

from envbuilder.catalog.model import Build
from envbuilder.plan.model import Candidate, Plan
from envbuilder.verify.report import Report

_DRIVER_TOO_OLD = re.compile(
    r"driver.*(too old|insufficient)|unsupported toolchain|requires a newer driver"
    r"|not supported in the installed CUDA driver|Error 804",
    re.IGNORECASE,
)
_NO_CODE = re.compile(r"no kernel image|invalid device function|NoBinaryForGpu", re.IGNORECASE)
_LIBRARY = re.compile(
    r"CU(DNN|BLAS)_STATUS_|CUFFT_\w*ERROR"
    r"|miopenStatus|nvrtc|unable to find an engine|valid cuDNN algorithm|differs from the CPU"
    r"|did not do the work|crashed \(SIG(SEGV|ABRT|ILL)",
    re.IGNORECASE,
)


# For each kind of failure, whether a build differs from a failed one in a way that could help.
_CURES: dict[re.Pattern[str], Callable[[Build, Build], bool]] = {
    _DRIVER_TOO_OLD: lambda build, failed: build.toolkit[:1] < failed.toolkit[:1],
    _NO_CODE: lambda build, failed: build.targets != failed.targets,
    _LIBRARY: lambda build, failed: build.variant != failed.variant,
}


def next_candidate(plan: Plan, report: Report, tried: list[Candidate]) -> Candidate | None:
    on_gpu = [c.detail for c in report.failures if c.on_gpu]
    said = "\n".join(on_gpu)
    differs = next((test for pattern, test in _CURES.items() if pattern.search(said)), None)
    if not differs or len(on_gpu) < len(report.failures) or report.machine_at_fault:
        return None
    untried = (c for c in plan.ranking.candidates if c not in tried and not c.overruled)
    return next((c for c in untried if all(differs(c.build, t.build) for t in tried)), None)
