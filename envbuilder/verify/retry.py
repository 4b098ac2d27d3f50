"""Which other build, if any, could cure a failure on a real GPU."""

from collections.abc import Callable

from envbuilder.catalog.model import Build
from envbuilder.plan.model import Candidate, Plan
from envbuilder.verify.inspection import has_limit, shows_limit
from envbuilder.verify.report import Check, Report


def next_candidate(plan: Plan, report: Report, tried: list[Candidate]) -> Candidate | None:
    """Return the best build that differs from those tried in a way that could help."""
    failures = report.failures
    if report.machine_at_fault or not all(failure.on_gpu for failure in failures):
        return None
    differs = _difference_needed(failures)
    if not differs:
        return None
    met_limit = any(map(shows_limit, failures))
    for candidate in plan.ranking.candidates:
        if candidate in tried or candidate.overruled:
            continue
        if met_limit and has_limit(candidate.build, plan.gpus, plan.inputs.catalog):
            continue
        if all(differs(candidate.build, earlier.build) for earlier in tried):
            return candidate
    return None


def _difference_needed(failures: list[Check]) -> Callable[[Build, Build], bool] | None:
    """Return a test of whether a build could cure what a failed one did, if any could."""
    if any(failure.says("driver-too-old") for failure in failures):
        return lambda build, failed: build.toolkit[:1] < failed.toolkit[:1]
    if any(failure.says("no-code") for failure in failures):
        return lambda build, failed: build.targets != failed.targets
    if any(
        failure.says("library") or failure.problem in ("wrong", "crash") for failure in failures
    ):
        return lambda build, failed: build.variant != failed.variant
    return None
