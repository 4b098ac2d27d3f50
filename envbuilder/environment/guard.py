"""Keeping a later `pip install` or `uv pip install` from replacing torch."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from envbuilder.environment.record import constraints_path
from envbuilder.lockfile.model import Lock
from envbuilder.plan.constraints import ProjectConstraints
from envbuilder.plan.model import Plan
from envbuilder.util.containment import Root
from envbuilder.util.errors import InstallError
from envbuilder.util.templating import render

# Each shell's activation script in a venv, and the line that opens its `deactivate` function.
_VENV_SCRIPTS = {
    "sh": ("activate", r"deactivate *\(\) *\{"),
    "fish": ("activate.fish", r"function deactivate.*"),
    "ps1": ("[Aa]ctivate.ps1", r"function global:deactivate.*\{"),
}


def install_guard(plan: Plan, lock: Lock, prefix: Path) -> None:
    """pip reads the environment's own configuration. uv reads only a variable."""
    root = Root(prefix)
    url = write_constraints(plan, lock, prefix).as_uri()  # Both split a plain path at its spaces.
    pip_file = "pip.ini" if sys.platform == "win32" else "pip.conf"
    root.write_text(pip_file, render("guard/pip.conf", url=url))

    def snippet(shell: str, activating: bool) -> str:
        names = ["UV_CONSTRAINT", "PIP_CONSTRAINT", *plan.variables]
        return render(
            f"guard/{shell}", activating=activating, url=url, names=names, variables=plan.variables
        )

    if lock.conda:
        for shell in ("sh", "fish", "ps1", "bat"):
            for stage in ("activate", "deactivate"):
                text = snippet(shell, False) + (snippet(shell, True) if stage == "activate" else "")
                root.write_text(f"etc/conda/{stage}.d/envbuild.{shell}", text)
        return
    scripts = prefix / ("Scripts" if sys.platform == "win32" else "bin")
    for shell, (pattern, opening) in _VENV_SCRIPTS.items():
        for script in scripts.glob(pattern):
            _extend(root, script, opening, snippet(shell, False), snippet(shell, True))
    for name, activating in (("activate.bat", True), ("deactivate.bat", False)):
        if (scripts / name).exists():
            _extend(root, scripts / name, None, "", snippet("bat", activating))


def write_constraints(plan: Plan, lock: Lock, prefix: Path) -> Path:
    text = render("guard/constraints.txt", constraints=guard_constraints(plan, lock))
    return Root(prefix).write_text(constraints_path(prefix), text)


def guard_constraints(plan: Plan, lock: Lock) -> Iterator[str]:
    policy = plan.inputs.catalog.policy
    for pin in lock.torch:
        if pin.name in policy.family:
            yield f"{pin.name}==={pin.version}"  # `==2.6.0` would admit 2.6.0+cpu.
        elif policy.is_runtime(pin.name) and pin.version:
            yield pin.line()
    locked = {pin.name for pin in lock.pins}
    for pair in plan.inputs.catalog.pairs_of(plan.build.torch):
        if pair.package not in locked:
            yield f"{pair.package}{pair.specifier}"
    caps = ProjectConstraints(plan.inputs).caps(plan.build.torch)
    yield from (str(cap.requirement) for cap in caps if not cap.when)


def _extend(root: Root, script: Path, opening: str | None, undo: str, do: str) -> None:
    text = script.read_text(encoding="utf-8")
    # A changed script no longer matches its signature, and code may not follow that block.
    text = text.partition("# SIG # Begin signature block")[0]
    if opening:
        match = re.search(rf"(?m)^{opening}\n", text)
        if not match:
            raise InstallError(
                f"{script} has no `deactivate` function that envbuild recognises.",
                "Upgrade envbuild, or try the other --installer.",
            )
        text = text[: match.end()] + undo + text[match.end() :]
    newline = "\r\n" if script.suffix == ".bat" else "\n"
    root.write_text(script, f"{text}\n{do}".replace("\n", newline))
