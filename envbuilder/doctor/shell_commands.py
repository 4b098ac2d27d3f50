"""A cure as the commands that a user would type."""

import shlex
from collections.abc import Iterable, Iterator

from envbuilder.catalog.model import WINDOWS, numbers
from envbuilder.doctor.evidence.model import Evidence
from envbuilder.doctor.package_changes import Cure
from envbuilder.doctor.rules.clues import setting
from envbuilder.plan.model import Plan
from envbuilder.util.redaction import redact


def commands_for(cure: Cure, evidence: Evidence) -> Iterator[str]:
    if cure.conda and evidence.environment:
        # conda goes on listing a package that pip has removed, and would do nothing unless forced.
        words = ["conda", "install", "--prefix", str(evidence.environment.prefix), *cure.conda]
        command = _join([*words, "--force-reinstall"], evidence)
        if not cure.uncached:
            yield command
        elif evidence.platform == WINDOWS:
            yield f"conda clean --force-pkgs-dirs && {command}"
        else:
            yield f'CONDA_PKGS_DIRS="$(mktemp -d)" {command}'
    by_conda = cure.names & evidence.conda_names
    if by_conda and not cure.plan:  # pip would write over conda's files.
        yield _join(["conda", "install", *(s.partition("+")[0] for s in cure.install)], evidence)
    elif not by_conda and not cure.fresh:
        if cure.remove:
            yield _pip("uninstall", cure.remove, evidence)
        if cure.install:
            words = ["--no-cache-dir", *cure.install] if cure.uncached else list(cure.install)
            for page in cure.pages:
                words += ["--find-links", page]
            yield _pip("install", words, evidence)
    if cure.plan:
        yield from (setting(name, [value]) for name, value in cure.plan.variables.items())
        yield _create(cure.plan, evidence)


def _create(plan: Plan, evidence: Evidence) -> str:
    flags = ["--torch", str(plan.build.torch), "--variant", plan.build.variant]
    flags += ["--python", plan.python]
    for machine, gpu in evidence.gpus:
        if machine.label and gpu.target:
            flags += ["--gpu", gpu.target]
    glibcs = [machine.glibc for machine in evidence.machines if machine.glibc]
    if glibcs and evidence.defects("glibc"):
        flags += ["--glibc", min(glibcs, key=numbers)]
    return _join(["envbuild", "create", *flags], evidence)


def _pip(verb: str, words: Iterable[str], evidence: Evidence) -> str:
    environment = evidence.environment
    damaged = any("pip" in defect.wheels for defect in evidence.defects("damaged"))
    if environment and (damaged or not evidence.package("pip")):
        return _join(["uv", "pip", verb, "--python", str(environment.python), *words], evidence)
    pip = [str(environment.python), "-m", "pip"] if environment else ["pip"]
    return _join([*pip, verb, *(["-y"] if verb == "uninstall" else []), *words], evidence)


def _join(words: list[str], evidence: Evidence) -> str:
    """Quote a command. cmd, PowerShell and a POSIX shell all understand double quotes."""
    if evidence.platform != WINDOWS and evidence.platform_known:
        return redact(shlex.join(words))
    return redact(" ".join(f'"{w}"' if set(w) & set(" <>") else w for w in words))
