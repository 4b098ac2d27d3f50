"""Tying packages to the indexes that uv's and Poetry's sources name for them."""

from dataclasses import replace

from envbuilder.catalog.catalog import Catalog
from envbuilder.project.draft import Draft, Line, quoted
from envbuilder.project.model import Link
from envbuilder.project.requirement import parse_dependency


def assign_packages(draft: Draft, declared: list[Link], catalog: Catalog) -> None:
    """Give each of the draft's indexes the packages that must come from it.

    `declared` has the indexes before the clean-up, which drops PyTorch's and PyPI.
    """
    by_name = {link.name.lower(): link for link in declared}
    positions = {link.key: position for position, link in enumerate(draft.links)}
    required = {d.name for d in (*draft.dependencies, *draft.indirect) if not d.requirement.url}
    for source in draft.sources:
        text = f"{source.package} ; {source.marker}" if source.marker else source.package
        package = parse_dependency(text, Line(text, source.origin), draft)
        link = by_name.get(source.index.lower())
        is_torchs = package.name in catalog.policy.family or catalog.policy.is_runtime(package.name)
        if package.name not in required or (link and link.key not in positions):
            continue
        if link and is_torchs:
            reason = "torch's packages follow the build; --torch-index names a mirror of its index"
            draft.change(source.origin, "dropped", f"the source of {package.name}", reason)
        elif link:
            kept = draft.links[positions[link.key]]
            draft.links[positions[link.key]] = replace(kept, packages=(*kept.packages, package))
        elif not is_torchs and source.index.lower() != "pypi":
            draft.notes.append(
                f"{source.origin} takes {package.name} from the index {quoted(source.index)}, "
                "whose address it does not give. The other indexes are asked for it."
            )
