from dataclasses import replace

import pytest

from envbuilder.commands.overrides import parse_torch
from envbuilder.machine.describe import Description, describe
from envbuilder.plan.model import Overrides, PlanInputs
from envbuilder.plan.planner import make_plan
from envbuilder.project.adapt import for_backend
from envbuilder.project.load import Selection, load_project
from envbuilder.project.source import locate


@pytest.fixture
def plan(catalog, tmp_path):
    """Plan with the catalog as it was when torch 2.16.0 was the newest."""
    builds = tuple(build for build in catalog.builds if build.torch.release <= (2, 16, 0))
    known = replace(catalog, builds=builds)

    def run(*gpus, lines=("torch",), machines=None, torch=None, **flags):
        (tmp_path / "requirements.txt").write_text("\n".join(lines))
        project = for_backend(load_project(locate(str(tmp_path)), Selection(), known), "venv")
        about = {key: flags.pop(key) for key in ("driver", "platform", "glibc") if key in flags}
        description = Description(gpu=gpus, **{"platform": "linux-x86_64", **about})
        machines = machines or describe(description, known, here=None)
        overrides = Overrides(torch=parse_torch(torch)[0], **flags)
        return make_plan(PlanInputs(project, machines, overrides, known))

    return run
