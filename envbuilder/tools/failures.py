"""From what pip or uv said when it failed to an error with the next step."""

import re

from envbuilder.config.settings import Settings
from envbuilder.util import hints, process
from envbuilder.util.errors import InstallError


def check(result: process.Result, what: str) -> None:
    """Raise an error that says `what` failed, if it did."""
    if not result.ok:
        said = result.stdout + result.stderr
        raise InstallError(
            f"{what} failed:\n{result.tail(30)}",
            hints.for_disk(said)
            or hints.for_git(said)
            or hints.for_network(said)
            or "Check the network and run the command again; finished downloads are kept.",
        )


def index_failure(result: process.Result, settings: Settings) -> InstallError:
    """Return the error for a resolver that failed for another reason than a conflict."""
    from envbuilder.index import proxy_for  # It imports requests, which is slow.

    if remedy := hints.for_disk(result.stderr):
        return InstallError(f"Resolving failed:\n{result.tail()}", remedy)
    if settings.offline:
        return InstallError(f"The cache lacks something:\n{result.tail()}", "Drop --offline.")
    if remedy := hints.for_git(result.stderr):
        return InstallError(f"A git repository could not be fetched:\n{result.tail()}", remedy)
    unreached = re.search(r"(?s)for url \((\S+)\).*\(Connect\)", result.stderr)
    proxy = proxy_for(unreached[1], settings) if unreached else None
    route = f" through the proxy {proxy}" if proxy else ""
    return InstallError(
        f"The indexes could not be read{route}:\n{result.tail()}",
        hints.for_network(result.stderr + route)
        or "Check the network, proxy, certificates and credentials, or name a mirror: --index-url.",
    )
