"""Where output goes when the user names no folder, which a link in a repository must not decide."""

import os
from pathlib import Path

from envbuilder.environment.environment import Environment
from envbuilder.project.source import Source
from envbuilder.util.containment import Root
from envbuilder.util.errors import InputError
from envbuilder.util.progress import Progress


def default_output(folder: Path) -> Path:
    """Return the default folder of `lock` or `image`. Raise if it is a link."""
    if folder.is_symlink() and not Root(folder.parent).encloses(folder):
        target = os.path.realpath(folder)
        raise InputError(
            f"{folder} is a link to {target}, and envbuild writes only where you tell it to.",
            "Remove the link, or name the folder with -o.",
        )
    return folder


def default_prefix(source: Source, progress: Progress) -> Path:
    """Return where the project's environment goes.

    People link that place to a larger disk. Such a link is followed to the project's own
    environment, and after a question to a new one.
    """
    place = source.folder / ".venv" if source.folder else Path.cwd() / f"{source.name}-env"
    target = Path(os.path.realpath(place))
    if not place.is_symlink() or target.is_symlink():  # A loop is refused later.
        return place
    from envbuilder.tools.git import is_tracked

    hint = f"Remove the link, or name the environment's folder with --prefix, as in -p {target}."
    if is_tracked(place):
        raise InputError(f"{place} is a link to {target} that came with the repository.", hint)
    record = Environment(target).record()
    if record is None:
        if not progress.confirm(f"{place} is a link, so the environment goes to {target}."):
            raise InputError("Nothing was changed.", hint)
    elif not _is_same_project(record.source, source.folder):
        owner = record.source or "a recipe"
        raise InputError(f"{place} is a link to {target}, the environment of {owner}.", hint)
    return place


def _is_same_project(recorded: Path | None, folder: Path | None) -> bool:
    """Compare two project folders. One that is gone has most likely been moved to the other."""
    if recorded is None or folder is None:
        return recorded == folder
    return not recorded.exists() or recorded.samefile(folder)
