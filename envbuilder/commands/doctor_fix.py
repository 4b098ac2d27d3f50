"""`doctor --fix`: carry a treatment out, examine the result, and undo it unless it cured."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path

from envbuilder.commands.context import Context
from envbuilder.commands.create import create
from envbuilder.commands.doctor import diagnose_environment, examine
from envbuilder.config.request import Request
from envbuilder.doctor.diagnosis import Diagnosis
from envbuilder.doctor.treatment import InPlace, Rebuild
from envbuilder.environment.environment import Environment
from envbuilder.install.cache_integrity import damage_check
from envbuilder.machine.describe import Description
from envbuilder.project.model import Link, Origin
from envbuilder.tools.protocols import InstallOptions
from envbuilder.tools.toolbox import Toolbox
from envbuilder.util.containment import Root
from envbuilder.util.errors import InstallError
from envbuilder.util.hints import as_install_errors


@dataclass(frozen=True)
class Repair:
    prefix: Path
    after: Diagnosis
    """The diagnosis of the repaired environment, even if the repair was then undone."""
    cured: bool
    activation: str | None = None
    """The command that activates the environment, if it is a new one."""


def repair(
    context: Context,
    before: Diagnosis,
    treatment: InPlace | Rebuild,
    request: Request,
    time_limit: float,
) -> Repair:
    description = Description.of(request)
    if isinstance(treatment, Rebuild):
        activation = _rebuild(context, treatment, _with_recorded_flags(request, before, treatment))
        after = diagnose_environment(context, treatment.prefix, description, time_limit)
        return Repair(treatment.prefix, after, _is_cured(before, after, treatment), activation)
    seen = treatment.environment
    environment = Environment(seen.prefix, seen.python)
    folders = [seen.site_packages, seen.scripts]
    try:
        with as_install_errors(), environment.repairing(folders) as transaction:
            _change_packages(context, treatment)
            after = examine(context, environment, description, time_limit)
            cured = _is_cured(before, after, treatment)
            if cured:
                transaction.commit()
    except InstallError as error:
        raise InstallError(error.message, f"The environment is as it was. {error.hint}") from error
    return Repair(environment.prefix, after, cured)


def _is_cured(before: Diagnosis, after: Diagnosis, treatment: InPlace | Rebuild) -> bool:
    """Return whether what was treated is gone, and nothing has taken its place."""
    untreated = {finding.cause.code for finding in before.faults} - treatment.causes
    left = [finding for finding in after.faults if finding.is_firm]
    report = after.evidence.report
    if report and report.failures and not left:
        return False
    return all(finding.cause.code in untreated for finding in left)


def _change_packages(context: Context, treatment: InPlace) -> None:
    cure, python = treatment.cure, treatment.environment.python
    installer = Toolbox(context.settings, context.catalog, context.progress).installer
    with context.progress.step("Repairing"), Root.temporary() as scratch:
        if cure.remove:
            installer.uninstall(python, cure.remove)
        scratch.write_text("held.txt", "\n".join(treatment.held))
        options = InstallOptions(
            python,
            scratch.folder,
            constraints_file="held.txt",
            requirements=tuple(cure.install),
            links=tuple(Link("find-links", page, Origin("torch")) for page in cure.pages),
        )
        installer.install(options, damage_check(python))


def _with_recorded_flags(request: Request, before: Diagnosis, treatment: Rebuild) -> Request:
    """Carry over what the user overrode or left out, which the same packages would undo."""
    seen = before.evidence.environment
    record = Environment(seen.prefix, seen.python).record() if seen else None
    if not record:
        return request
    lines = {re.split("[ =]", line)[0]: line for line in treatment.requirements}
    return replace(
        request,
        override=tuple(lines[name] for name in record.overridden if name in lines),
        without=record.excluded,
        cuda_toolkit=bool(record.request and record.request.cuda_toolkit),
    )


def _rebuild(context: Context, treatment: Rebuild, request: Request) -> str:
    plan, settings = treatment.plan, context.settings
    request = replace(
        request,
        torch=f"=={plan.build.torch}",
        variant=plan.build.variant,
        python=plan.python,
        backend="venv" if treatment.conda is None else "conda",
        relax=True,
        # The project's folder is a temporary one, so no settings file is found from there.
        torch_index=settings.torch_index,
        index_url=settings.index_url,
        conda_channel=settings.conda_channel,
        wheel_index=settings.wheel_index,
        publisher_mirror=settings.publisher_mirror,
    )
    with Root.temporary() as scratch:
        if treatment.conda is None:
            file = scratch.write_text("requirements.txt", "\n".join(treatment.requirements))
        else:  # JSON is YAML too.
            dependencies = [*treatment.conda, "pip", {"pip": treatment.requirements}]
            file = scratch.write_text("environment.yml", json.dumps({"dependencies": dependencies}))
        request = replace(request, project=str(file))
        return create(request, context.progress, treatment.prefix).activation
