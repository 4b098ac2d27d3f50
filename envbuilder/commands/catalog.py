"""`catalog refresh` and `catalog reset`."""

from datetime import date
from pathlib import Path

from envbuilder.catalog.refresh import differences, refresh
from envbuilder.catalog.store import read_catalog, saved_folder, write_catalog
from envbuilder.commands.context import Context
from envbuilder.util.containment import Root


def refresh_catalog(
    context: Context, folder: Path | None, *, save: bool
) -> tuple[list[str], Path | None]:
    """Return what changed, and where it was saved: in `folder`, or else for this user."""
    old = read_catalog(folder) if folder and (folder / "catalog.toml").exists() else context.catalog
    new = refresh(old, context.settings, context.progress, date.today())
    folder = folder or saved_folder(context.settings.data_dir)
    if save:
        write_catalog(new, folder)
    return differences(old, new), folder if save else None


def reset_catalog(context: Context) -> bool:
    folder = saved_folder(context.settings.data_dir)
    if existed := folder.exists():
        Root(context.settings.data_dir).remove(folder)
    return existed
