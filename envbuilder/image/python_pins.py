"""Pinning the conda-forge packages that make up a Python for another machine."""

from envbuilder.config.settings import Settings
from envbuilder.lockfile.model import WheelPlatform
from envbuilder.resolve.conda import SUBDIRS
from envbuilder.tools.pythons import conda_spec
from envbuilder.tools.rattler import run_rattler
from envbuilder.util.errors import InstallError
from envbuilder.util.progress import Progress


def pin_python(target: WheelPlatform, settings: Settings, progress: Progress) -> list[str]:
    """Return a line for each package: its path in the channel, and its SHA-256."""
    arguments = conda_spec(target.python), SUBDIRS[target.platform], target.os_version
    result = run_rattler("pin", arguments, settings, progress)
    if not result.ok:
        raise InstallError(
            f"Python {target.python} for {target.platform} could not be found on "
            f"{settings.conda_channel}:\n{result.tail(6)}",
            "Drop --offline."
            if settings.offline
            else "Check the network, name a mirror with --conda-channel, or try another --python.",
        )
    return sorted(result.stdout.splitlines())
