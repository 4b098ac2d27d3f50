"""Fetching a program from conda-forge, with no conda installed."""

from collections.abc import Sequence
from pathlib import Path

from envbuilder.config.settings import Settings
from envbuilder.tools.on_demand import python_with
from envbuilder.util import hints, process
from envbuilder.util.containment import Root
from envbuilder.util.errors import InstallError
from envbuilder.util.progress import Progress

_READY = ".envbuild-ready"
_SCRIPT = Path(__file__).with_name("rattler_script.py")


def is_fetched(folder: Path) -> bool:
    return (folder / _READY).exists()


def fetch(spec: str, folder: Path, settings: Settings, progress: Progress) -> None:
    """Install the conda spec into the folder, unless an earlier run has."""
    if is_fetched(folder):
        return
    if settings.offline:
        raise InstallError(f"{spec} is not on this machine.", "Drop --offline to fetch it.")
    parent = Root(folder.parent)
    parent.make_folder()
    with parent.file_lock(f"{folder.name}.lock"), progress.step(f"Fetching {spec}"):
        if is_fetched(folder):
            return
        parent.remove(folder)
        result = run_rattler("install", [spec, str(folder)], settings, progress)
        if not result.ok:
            parent.discard(folder)
            raise InstallError(
                f"{spec} could not be fetched from {settings.conda_channel}:\n{result.tail(6)}",
                hints.for_disk(result.stderr)
                or "Install it yourself, or name a mirror with --conda-channel.",
            )
        parent.touch(folder / _READY)


def run_rattler(
    command: str, arguments: Sequence[str], settings: Settings, progress: Progress
) -> process.Result:
    """Run a command of `rattler_script.py` against the configured channel."""
    python = python_with("py-rattler", settings, progress)
    return process.run(
        [python, _SCRIPT, command, settings.cache_dir / "rattler", *arguments],
        env={
            **settings.network_variables(),
            "ENVBUILD_CONDA_CHANNEL": settings.conda_channel,
            "ENVBUILD_OFFLINE": "1" if settings.offline else "",
        },
    )
