"""`image`: plan, lock, and write the files that build the environment somewhere else."""

from dataclasses import dataclass, replace
from pathlib import Path

from envbuilder.containment import Root
from envbuilder.image import limits
from envbuilder.image.contents import assemble
from envbuilder.image.formats import FORMATS, all_files
from envbuilder.image.model import Options
from envbuilder.image.userdata import ARCHIVE
from envbuilder.install.python_pins import pin_python
from envbuilder.lock.model import Target
from envbuilder.plan.model import Plan
from envbuilder.progress import Progress
from envbuilder.workflows.image_folder import write_folder
from envbuilder.workflows.locking import widened
from envbuilder.workflows.places import default_output
from envbuilder.workflows.planning import Request, prepare
from envbuilder.workflows.resolving import Tools


@dataclass(frozen=True)
class Outcome:
    folder: Path
    plan: Plan
    root: str
    """Where the target gets the environment and its reports."""
    sizes: dict[str, int]
    """In bytes, by file."""
    commands: dict[str, str]
    """What to run in the folder, by format."""
    upload: str | None
    """The file that must be at the archive's URL."""


def make_image(
    request: Request, options: Options, progress: Progress, folder: Path | None = None
) -> Outcome:
    with Root.temporary() as clones:
        task = prepare(request, progress, clones.folder)
        limits.check_question(task.question)
        task = replace(task, question=widened(task.question))
        plan = task.plan()
        limits.check_plan(plan)
        plan, lock = Tools(task).lock(plan)
        limits.check_lock(plan, lock)
        with progress.step(f"Pinning Python {plan.python}"):
            python = pin_python(
                Target(lock.platform, lock.python, lock.os_version), task.context.settings
            )
        image = assemble(plan, lock, python, options)
    files = all_files(image, plan)
    folder = folder.absolute() if folder else default_output(Path.cwd() / f"{image.name}-image")
    write_folder(folder, files)
    return Outcome(
        folder=folder,
        plan=replace(plan, warnings=(*plan.warnings, *limits.omissions(plan, lock, options))),
        root=image.root,
        sizes={name: len(content) for name, content in sorted(files.items())},
        commands={name: FORMATS[name].command.format(name=image.name) for name in options.formats},
        upload=ARCHIVE if ARCHIVE in files else None,
    )
