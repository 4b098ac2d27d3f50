"""Naming what would be sent to the hosts that a project chooses, and asking first."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from envbuilder.lockfile.model import Lock
from envbuilder.project.disclosures import Disclosure, conda_variables, disclosures, hidden, in_url
from envbuilder.project.model import Origin, Project
from envbuilder.util.errors import EnvbuildError, InputError
from envbuilder.util.progress import Progress
from envbuilder.util.redaction import keep_from_logs, keep_secret, reveal


class Consent:
    """What the user has been told in this run. Ask outside any step of the progress."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._told: list[Disclosure] = []

    def for_project(self, project: Project) -> None:
        found = disclosures(project)
        for link in project.links:
            self._progress.note(f"{link.origin} adds the index {hidden(link.url, found)}")
        self._ask(found)

    def for_lock(self, lock: Lock, name: str) -> None:
        """Ask about a stored lock's addresses, which need not be those in the project's files."""
        origin = Origin(f"The lock {name}")
        found: list[Disclosure] = []
        for pin in (*lock.pins, *lock.extension_pins):
            found += in_url(pin.url, origin, _revealed_in(pin.url))
        for package in lock.conda_packages:
            found += in_url(package.url, origin, conda_variables(package.url))
        for one in found:
            keep_secret(*one.secrets[0])  # An installer quotes the address that it filled in.
        known = {(one.name, one.hosts) for one in self._told}
        self._ask([one for one in found if (one.name, one.hosts) not in known])

    @contextmanager
    def hiding(self) -> Iterator[None]:
        """Keep what was sent out of any error, where a tool would quote it."""
        try:
            yield
        except EnvbuildError as error:
            error.message = hidden(error.message, self._told)
            error.hint = hidden(error.hint, self._told)
            error.args = (error.message,)
            if self._told:
                raise error from None  # Its cause quotes the same.
            raise

    def _ask(self, found: list[Disclosure]) -> None:
        notice = "\n".join(dict.fromkeys(map(str, found)))
        self._told += found
        for one in found:
            for secret in one.secrets:
                keep_from_logs(*secret)
        if found and not self._progress.confirm(notice):
            raise InputError(
                "Nothing was sent, since you declined.",
                "Remove that line, or unset the variable. If you trust the host, --yes agrees.",
            )


def _revealed_in(url: str) -> list[str]:
    """Return the variables whose values were put back into the URL when the lock was read."""
    return [
        name
        for name, value in os.environ.items()
        if reveal(f"${{{name}}}") == value and value in url
    ]
