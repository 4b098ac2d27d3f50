"""The Pythons that a project's pins leave open, as the index's list of files shows."""

from dataclasses import replace

from envbuilder.plan.model import Plan
from envbuilder.project.versions import is_frozen
from envbuilder.resolve.listings import Listings
from envbuilder.resolve.specs import wheel_platform


def usable_pythons(name: str, plan: Plan, listings: Listings) -> set[str]:
    """Return those of the candidates' Pythons on which the project's pin of a package installs.

    A source release may build on any. `--relax` does not count on one that has wheels too.
    """
    pythons = {python for candidate in plan.ranking.candidates for python in candidate.pythons}
    if name in plan.inputs.catalog.policy.family:
        return pythons
    target = wheel_platform(plan)
    platforms = {tag.platform for tag in target.tags}
    for dependency in plan.inputs.project.dependencies:
        requirement = dependency.requirement
        # A line with a marker may be meant for some Pythons only.
        is_pin = is_frozen(requirement.specifier) and not requirement.marker
        if dependency.name != name or dependency.extension or not is_pin:
            continue
        listed = listings.files_if_readable(name)
        files = [file for file in listed if file.version in requirement.specifier]
        tags = {tag for file in files for tag in file.tags}
        has_source = any(not file.tags for file in files)
        is_for_this_platform = any(tag.platform in platforms for tag in tags)
        if is_for_this_platform and (plan.inputs.overrides.relax or not has_source):
            pythons = {p for p in pythons if tags & replace(target, python=p).tags}
    return pythons
