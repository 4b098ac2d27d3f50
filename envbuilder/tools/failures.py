"""From what an installer said to the next step."""

import re

from envbuilder.util import hints, process
from envbuilder.util.errors import InstallError

_HINTS = {
    r"No module named 'torch'": "That package imports torch to build. Name it with --extension.",
    r"Failed to build|Failed building|subprocess-exited": (
        "A source release did not build. Another --python may have a wheel, and --relax loosens "
        "a pin that has none."
    ),
}


def check(result: process.Result, what: str) -> None:
    if not result.ok:
        said = result.stdout + result.stderr
        hint = next((hint for sign, hint in _HINTS.items() if re.search(sign, said)), None)
        raise InstallError(
            f"{what} failed:\n{result.tail(30)}",
            hints.for_disk(said)
            or hints.for_git(said)
            or hint
            or hints.for_network(said)
            or "Check the network and run the command again; finished downloads are kept.",
        )
