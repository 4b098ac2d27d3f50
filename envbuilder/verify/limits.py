"""The limits that a plan warns of: a build whose NVRTC or cuFFT is older than the GPU."""

import re
from collections.abc import Iterable

from envbuilder.catalog.catalog import Catalog
from envbuilder.catalog.model import Build
from envbuilder.machine.model import Gpu
from envbuilder.plan import rules
from envbuilder.verify.report import Check

_SYMPTOM = re.compile(r"invalid value for --gpu-architecture|CUFFT_INTERNAL_ERROR")


def has_limit(build: Build, gpus: Iterable[Gpu], catalog: Catalog) -> bool:
    """Whether the plan warns that part of this build fails on one of these GPUs."""
    return any(
        rules.predates(build, gpu, catalog) or any(rules.doubts(build, gpu, catalog))
        for gpu in gpus
    )


def shows_limit(check: Check) -> bool:
    """Whether a check ended in the error that such a limit causes."""
    return check.on_gpu and bool(_SYMPTOM.search(check.detail))
