"""The command that installs a system's packages. envbuild prints it, and never runs it."""

import shutil
from collections.abc import Iterable, Mapping


def install_command(rows: Iterable[Mapping[str, str]]) -> str:
    """Return the command for this machine. Each row names one package for `apt` and for `dnf`."""
    program = next(filter(shutil.which, ("apt-get", "dnf", "yum")), "apt-get")
    key = "apt" if program == "apt-get" else "dnf"
    return f"sudo {program} install {' '.join(dict.fromkeys(row[key] for row in rows))}"
