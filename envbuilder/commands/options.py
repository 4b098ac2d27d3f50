"""From options by name, as the command line and the Python API take them, to a request."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from envbuilder.machine.describe import Description
from envbuilder.util.errors import InputError

if TYPE_CHECKING:
    from envbuilder.commands.session import Request

_SETTINGS = (
    *("torch_index", "index_url", "conda_channel", "offline"),
    *("torch", "variant", "python", "backend", "installer", "as_of"),
)


def settings_flags(given: Mapping[str, Any]) -> dict[str, object]:
    return {name.replace("_", "-"): given.get(name) for name in _SETTINGS}


def description(given: Mapping[str, Any]) -> Description:
    return Description(**{name: given[name] for name in vars(Description()) if name in given})


def request(given: Mapping[str, Any]) -> "Request":
    from envbuilder.commands.session import Request
    from envbuilder.project.load import Selection

    locked = given.get("locked")
    if locked is False and given.get("lock"):
        raise InputError("--lock and --no-lock contradict each other.", "Keep one.")
    return Request(
        project=given["project"],
        description=description(given),
        selection=Selection(
            file=given.get("file"),
            extras=given.get("extra", ()),
            groups=given.get("group", ()),
            packages=given.get("packages", ()),
            install_project=given.get("install_project"),
        ),
        flags=settings_flags(given),
        extensions=given.get("extension", ()),
        clone=given.get("clone", False),
        ref=given.get("ref"),
        force=given.get("force", False),
        relax=given.get("relax", False),
        lock=given.get("lock"),
        use_locks="if-fitting" if locked is None else "required" if locked else "never",
    )
