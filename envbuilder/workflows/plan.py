"""`plan`: the choice, with nothing written."""

from typing import Any

from envbuilder.containment import Root
from envbuilder.plan.document import plan_to_json
from envbuilder.plan.model import Plan
from envbuilder.progress import Progress
from envbuilder.workflows.planning import Request, prepare


def show_plan(
    request: Request, progress: Progress, *, explain: bool, resolve: bool
) -> tuple[Plan, dict[str, Any]]:
    """The plan, and its JSON."""
    resolved: dict[str, Any] = {}
    with Root.temporary() as clones:
        task = prepare(request, progress, clones.folder)
        plan = task.plan()
        if resolve:
            from envbuilder.install.record import lock_to_json
            from envbuilder.workflows.preview import preview_lock

            plan, lock = preview_lock(task, plan)
            resolved = {"resolved": lock_to_json(lock)}
    return plan, plan_to_json(plan, explain=explain) | resolved
