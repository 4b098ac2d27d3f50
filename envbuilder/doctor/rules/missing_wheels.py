"""Why an installer found no torch."""

import re

from packaging.version import Version

from envbuilder.catalog.catalog import Catalog
from envbuilder.catalog.model import numbers
from envbuilder.doctor.evidence.model import Evidence, version_of
from envbuilder.doctor.rules.clues import Clue, Conclusions, RuledOut


def _asked(evidence: Evidence) -> Version | None:
    said = evidence.messages.get("no-distribution", "")
    found = re.search(r"torch(?:==| \()([\d.]*\d(?:\+\w+)?)", said)
    return version_of(found[1]) if found else None


def missing_wheel(evidence: Evidence, catalog: Catalog) -> Conclusions:
    """Compare the machine with what the catalog says that the release needs.

    A Python that it lists is not cleared, since it may be 32-bit, PyPy or for another processor.
    """
    asked = _asked(evidence)
    builds = [
        build
        for build in catalog.builds
        if asked and build.torch == Version(asked.public) and build.platform == evidence.platform
    ]
    if not asked or not builds:
        return
    name = f"torch {asked.public}"
    if asked.local and all(build.variant != asked.local for build in builds):
        yield Clue("no_such_build", f"The catalog has no {name} for {asked.local}.", 0, 85)
    pythons = {python for b in builds for python in (*b.pypi_pythons, *b.index_pythons)}
    if evidence.python and evidence.python not in pythons:
        text = f"{name} has no wheel for Python {evidence.python}."
        yield Clue("no_wheel_for_python", text, 0, 94)
        return
    glibc, floors = evidence.machines[0].glibc, {build.min_os for build in builds} - {""}
    if glibc and floors and all(numbers(glibc) < numbers(floor) for floor in floors):
        text = f"{name} needs glibc {min(floors)}, and the machine has {glibc}."
        yield Clue("glibc_too_old", text, 0, 94)


def offered_instead(evidence: Evidence, catalog: Catalog) -> Conclusions:
    """Judge by the versions that pip lists as having a wheel for this Python and system."""
    asked, offered = _asked(evidence), evidence.offered
    if not asked or not offered:
        return
    if asked.local and any(version.public == asked.public for version in offered):
        text = f"The index has torch {asked.public}, without the label +{asked.local}."
        yield Clue("no_such_build", text, 0, 92)
    elif asked < min(offered):
        text = f"The oldest torch with a wheel for this Python is {min(offered)}."
        yield Clue("no_wheel_for_python", text, 0, 80)
        yield RuledOut("glibc_too_old")


RULES = (missing_wheel, offered_instead)
