"""Rewrite the table of GPU generations in builds.md from the catalog."""

import re
from itertools import groupby
from pathlib import Path

from envbuilder.catalog.model import LINUX
from envbuilder.catalog.store import load_catalog
from envbuilder.machine.drivers import with_assumptions
from envbuilder.machine.model import Gpu, Machine
from envbuilder.plan.model import Overrides, PlanInputs
from envbuilder.plan.ranking import rank
from envbuilder.project.model import Project

PAGE = Path(__file__).with_name("builds.md")
DRIVERS = ("470", "535", "570", "580")


def cells(catalog, capability):
    def candidates(driver, index=None):
        machine = Machine(LINUX, driver=driver, gpus=(Gpu("GPU", "nvidia", capability),))
        machines = (with_assumptions(machine, catalog),)
        ranking = rank(PlanInputs(Project("any"), machines, Overrides(torch_index=index), catalog))
        return [candidate.build for candidate in ranking.candidates if not candidate.doubts]

    oldest = sorted(candidates(None), key=lambda build: build.torch)
    columns = [oldest, *map(candidates, DRIVERS), candidates(None, "pypi")]
    return [str(builds[0]) if builds else "none" for builds in columns]


def updated(page, catalog):
    drivers = " | ".join(f"Driver {driver}" for driver in DRIVERS)
    lines = [f"| Generation | Oldest | {drivers} | From PyPI |", "|---" * (len(DRIVERS) + 3) + "|"]
    discrete = (a for a in catalog.architectures.values() if not a.integrated)
    for (name, row), same in groupby(discrete, lambda a: (a.name, cells(catalog, a.capability))):
        capabilities = ", ".join(str(architecture.capability) for architecture in same)
        lines.append(f"| {name} ({capabilities}) | {' | '.join(row)} |")
    return re.sub(r"(?m)^\| Generation .*\n(\|.*\n)*", "\n".join([*lines, ""]), page)


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text("utf-8"), load_catalog()), "utf-8")
